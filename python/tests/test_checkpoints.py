import argparse
import collections
import enum
import os
import pathlib
import random
import signal
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import l3codec
from l3codec import _devices, _storages

pytestmark = pytest.mark.filterwarnings("error", "ignore:ComplexHalf")


def saved_and_loaded(obj, path):
    l3codec.save(obj, path)
    return l3codec.load(path)


def exactly(value):
    """Spells out every type, order and bit, so that `==` compares them."""
    kind = type(value)
    if isinstance(value, torch.Tensor):
        data = _devices.flat_bytes(value).numpy().tobytes()
        return kind, value.dtype, value.shape, value.stride(), value.requires_grad, data, exactly(vars(value))
    if isinstance(value, np.ndarray | np.generic):
        # A record's padding has no defined value in a copy.
        data = [exactly(value[name]) for name in value.dtype.names] if value.dtype.names else value.tobytes()
        return kind, value.dtype, value.shape, data
    if isinstance(value, dict):
        pairs = [*value.items(), *getattr(value, "__dict__", {}).items()]
        return kind, getattr(value, "default_factory", None), [(exactly(k), exactly(v)) for k, v in pairs]
    if isinstance(value, list | tuple | collections.deque):
        return kind, getattr(value, "maxlen", None), [exactly(item) for item in value]
    if isinstance(value, float | complex):
        return kind, struct.pack("2d", value.real, value.imag)
    return kind, value


class Training:
    def __init__(self, schedule, seed):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
        self.generator = np.random.default_rng(seed)
        layers = torch.nn.Embedding(50, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.2)
        self.model = torch.nn.Sequential(*layers, torch.nn.Linear(16, 50))
        self.model[3].weight = self.model[0].weight
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01, amsgrad=True)
        self.scheduler = schedule(self.optimizer)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=2)

    def run(self, steps):
        for _ in range(steps):
            tokens = torch.randint(50, [8])
            targets = torch.from_numpy(np.random.randint(25, size=8) + self.generator.integers(25, size=8))
            loss = torch.nn.functional.cross_entropy(self.model(tokens), targets) * random.gauss(1, 0.1)
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.scheduler.step()

    def state(self):
        parts = {
            name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scheduler", "scaler")
        }
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        return parts | {"random": (*generators, self.generator.bit_generator.state)}

    def resume(self, state):
        for name in ("model", "optimizer", "scheduler", "scaler"):
            getattr(self, name).load_state_dict(state[name])
        of_torch, of_numpy, of_python, self.generator.bit_generator.state = state["random"]
        torch.set_rng_state(of_torch), np.random.set_state(of_numpy), random.setstate(of_python)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5]),
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10),
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step),
    ],
)
def test_training_resumes_bit_for_bit(schedule, path):
    first = Training(schedule, seed=0)
    first.run(3)
    assert exactly(saved_and_loaded(first.state(), path)) == exactly(first.state())
    first.run(4)
    expected = exactly(first.state())
    second = Training(schedule, seed=1)
    second.resume(l3codec.load(path))
    second.run(4)
    assert exactly(second.state()) == expected
    assert path.read_bytes()[:8] == b"\x89L3Z\1\0\0\0"


def test_plain_values_keep_their_types_and_bits(path):
    payload = struct.unpack("<d", bytes.fromhex("efbeadde0100f8ff"))[0]
    numbers = [0, True, 1.0, -0.0, 5e-324, 1e308, 0.1, 1e22, payload, -np.inf, complex(-0.0, payload)]
    integers = [2**53 - 1, 2**53, -(2**63), 2**64, -(7**6000), range(2**70, 0, -3)]
    texts = ["", 'é\0"\\\n😀', "\ud800", "\ud83d\ude00", "NaN", b"", b"\0", bytearray(b"ab"), bytes(5 << 20)]
    scalars = [
        np.float32("nan"),
        np.float64(-0.0),
        np.bool_(1),
        np.uint64(2**64 - 1),
        np.datetime64("NaT", "s"),
    ]
    scalars += [np.str_(""), np.str_("é"), np.bytes_(b"a"), np.zeros(1, "f4,i2")[0], np.dtype(">f2")]
    others = [None, torch.bfloat16, torch.device("cuda:3"), torch.Size([2, 0]), torch.__version__]
    for value in [*numbers, *integers, *texts, *scalars, *others, pathlib.Path("a/b\udc80")]:
        assert exactly(saved_and_loaded(value, path)) == exactly(value)


def test_containers_keep_their_types_keys_and_order(path):
    tensor = torch.ones(2)
    keys = [3, "3", 1.5, None, (1, ("a", 2)), b"k", frozenset([1]), "", "__metadata__", "\ud800", np.int64(7)]
    obj = {
        "keys": {key: torch.full([2], place) for place, key in enumerate(keys)},
        "alike": {"a.b": tensor + 1, "a": {"b": tensor + 2}, "a.b#1": tensor + 3, "a.b#storage": tensor + 4},
        "__metadata__": tensor,
        "empty": [[], (), {}, set(), collections.OrderedDict()],
        "sets": [{1, "a", b"b", (b"c", 2)}, frozenset([2.5])],
        "counts": [collections.Counter({2: 1, 1: -3}), collections.defaultdict(list, a=[1])],
        "queue": collections.deque([1, tensor], 5),
        "arguments": argparse.Namespace(rate=0.1, layers=[1, 2]),
        "like nodes": [["same", 0], ["int", "0x1"], ["tensor", "array", 0, "b", tensor + 5, [], [], []]],
        "array": np.arange(3),
    }
    assert exactly(saved_and_loaded(obj, path)) == exactly(obj)


def test_an_object_that_occurs_twice_is_one_object_again(path):
    shared, tensor = [1, {}], torch.ones(2)
    back = saved_and_loaded([shared, tensor, (shared[1], tensor), shared, [1, {}]], path)
    assert back[0] is back[3] is not back[4] and back[2][0] is back[0][1] and back[2][1] is back[1]


def test_tied_weights_are_stored_once_and_stay_tied(path):
    model = torch.nn.Sequential(torch.nn.Embedding(500, 100), torch.nn.Linear(100, 500, bias=False))
    model[1].weight = model[0].weight
    back = saved_and_loaded(model.state_dict(), path)
    assert path.stat().st_size < model[0].weight.nbytes
    assert back["0.weight"].data_ptr() == back["1.weight"].data_ptr()
    assert back._metadata == model.state_dict()._metadata


@pytest.mark.parametrize("make", [torch.arange, np.arange])
def test_overlapping_views_still_overlap(make, path):
    whole = make(100)
    views = [whole[10:30], whole[20:60:2], whole[12:60].reshape(6, 8).T, whole[21:22].reshape(())]
    back = saved_and_loaded(views, path)
    assert exactly(back) == exactly(views)
    back[0] += 1000
    views[0] += 1000
    assert exactly(back) == exactly(views)


def test_views_of_other_types_share_one_storage(path):
    whole = torch.arange(64, dtype=torch.uint8)
    views = [whole[3:20], whole[8:24].view(torch.float64), whole[18:22].view(torch.bfloat16)]
    back = saved_and_loaded(views, path)
    assert exactly(back) == exactly(views)
    back[0].zero_(), views[0].zero_()
    assert exactly(back) == exactly(views)


def test_a_slice_does_not_bring_the_rest_of_its_storage(path):
    row = torch.randn(1000, 100)[7]
    assert exactly(saved_and_loaded(row, path)) == exactly(row) and path.stat().st_size < 2000


def torch_types():
    types = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    return sorted((own for own in types if "torch.q" not in str(own)), key=str)


@pytest.mark.parametrize("dtype", torch_types(), ids=str)
def test_every_bit_of_every_torch_type_survives(dtype, path):
    # Bytes of 255 give NaNs with payloads in every float type.
    noise = torch.randint(512, [6, 64]).clamp(max=255).to(torch.uint8)
    picks = [lambda t: t, lambda t: t.T, lambda t: t[1, 2], lambda t: t[:0], lambda t: t[::2, 1]]
    views = [pick(noise.clone().view(dtype)) for pick in [*picks, lambda t: t[0].expand(3, -1)]]

    def spelled(view):
        # PyTorch cannot copy the rarest types, but it can view their memory as bytes.
        size, memory = view.itemsize, torch.empty(0, dtype=torch.uint8).set_(view.untyped_storage())
        strides = [*(stride * size for stride in view.stride()), 1]
        data = memory.as_strided([*view.shape, size], strides, view.storage_offset() * size)
        return view.dtype, view.shape, view.stride(), data.tolist()

    assert list(map(spelled, saved_and_loaded(views, path))) == list(map(spelled, views))


def test_tensors_keep_their_class_flags_and_attributes(path):
    numbers = torch.randn(4, dtype=torch.complex64)
    marked = torch.nn.Parameter(torch.randn(3))
    marked.group, marked.scale = "decay", torch.ones(1)
    with torch.inference_mode():
        inferred = torch.ones(3)
    tensors = [marked, torch.nn.Parameter(torch.arange(3), False), torch.ones(2, requires_grad=True) * 2]
    tensors += [numbers.conj(), numbers.conj().imag, inferred, torch.empty(2**40, 0)]
    tensors += [torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)]
    back = saved_and_loaded(tensors, path)
    assert exactly(back) == exactly(tensors) and all(tensor.is_leaf for tensor in back)
    with torch.inference_mode():
        assert exactly(saved_and_loaded(tensors[:2], path)) == exactly(tensors[:2])


ALIGNED = np.dtype([("a", "u1"), (("title", "b"), ">f8", (2,)), ("c", [("d", "U2")])], align=True)


@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", ">i4", "f2", ">f4", "g", "G", "c16", "S3", ">U2", "V5", "M8[3s]", "m8", "f4,i2", ALIGNED],
)
def test_arrays_keep_their_types_strides_and_bits(dtype, path):
    size = np.dtype(dtype).itemsize
    picks = [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-2, 1, ::-1],
        lambda a: a[:0],
        lambda a: a[0, 0, 1, ...],
    ]
    picks += [lambda a: np.broadcast_to(a[0, 0], (7, 5))]
    # The first byte is skipped so that the elements are not aligned.
    views = [
        pick(np.frombuffer(os.urandom(60 * size + 1), dtype, offset=1).reshape(3, 4, 5)) for pick in picks
    ]
    back = saved_and_loaded(views, path)
    assert exactly(back) == exactly(views)
    assert [own.strides for own in back if own.size] == [own.strides for own in views if own.size]
    assert all(own.flags.writeable for own in back)


def test_arrays_and_plain_values_need_no_torch(path):
    script = """
import sys, numpy as np, l3codec
path, old = sys.argv[1], {"a": np.arange(9000.0), "b": [b"x", np.float32(2)]}
l3codec.save(old | {"a": old["a"].copy()}, path, base=old)
back = l3codec.load(path, base=old)
print(back["a"].sum(), back["b"][0], l3codec.decompress(l3codec.compress(np.ones(2))), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output == "40495500.0 b'x' [1. 1.] False\n"


def nested(levels, kind=list):
    value = 1
    for _ in range(levels):
        value = kind([value])
    return value


def unstorable():
    cycle, freed = [], torch.ones(9)
    cycle.append(cycle)
    freed.untyped_storage().resize_(0)
    return {
        "state_dict": torch.nn.Linear(1, 1),
        "builtin_function": print,
        "Point": collections.namedtuple("Point", "x")(1),
        "Mode": enum.IntEnum("Mode", "fast").fast,
        "defaultdict": collections.defaultdict(lambda: 1),
        "array of object": np.array([{}]),
        "MaskedArray": np.ma.masked_array([1]),
        "offsets": np.zeros(2, "f4,i2")[["f1", "f0"]],
        "numpy.str_": np.str_("a\0"),
        "Celsius": type("Celsius", (np.float64,), {})(1),
        "sparse": torch.eye(2).to_sparse(),
        "meta": torch.ones(2, device="meta"),
        "UninitializedParameter": torch.nn.UninitializedParameter(),
        "freed": freed,
        "holds itself": cycle,
        "nested more than 100": nested(5000),
        "1000 tuples": {tuple((number,) for number in range(1000)): 1},
    }


def test_what_cannot_be_stored_is_refused_by_its_path(path):
    path.write_bytes(b"earlier")
    for cause, value in unstorable().items():
        with pytest.raises(TypeError, match=rf"^obj\['a'\]\[1\]\[7\].* is .*{cause}"):
            l3codec.save({"a": [torch.ones(3), {7: value}]}, path)
    weight = torch.ones(1)
    weight.hook = print
    with pytest.raises(TypeError, match=r"^obj\[0\]\.model\.hook is "):
        l3codec.save([argparse.Namespace(model=weight)], path)
    with pytest.raises(ValueError, match="32 MiB"):
        l3codec.save("x" * (32 << 20), path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"earlier"
    assert saved_and_loaded(nested(100), path) == nested(100)


def test_an_output_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in [tmp_path, tmp_path / "file/step.l3z"]:
        with pytest.raises(OSError, match=path.name):
            l3codec.save(1, path)
    assert os.listdir(tmp_path) == ["file"]


def test_ctrl_c_leaves_the_earlier_file(path, ctrl_c, monkeypatch):
    is_handled, during = threading.Event(), []

    def handle(*arguments):
        is_handled.set()
        raise KeyboardInterrupt

    class Paused(_devices.DeviceBytes):
        """Presses Ctrl-C once the save is under way, and goes on when Python has seen that."""

        def read(self, offset, length):
            if offset >= 4 << 20 and not during:
                during.extend(os.listdir(path.parent))
                ctrl_c(after=0)
                is_handled.wait(60)
            return super().read(offset, length)

    path.write_bytes(b"earlier")
    signal.signal(signal.SIGINT, handle)
    monkeypatch.setattr(_storages, "memory_at", lambda address, nbytes, tensor: Paused(tensor))
    with pytest.raises(KeyboardInterrupt):
        l3codec.save(torch.randn(16 << 20), path)
    assert len(during) == 2
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_saving_leaves_storages_resizable_and_a_private_file_private(tmp_path):
    path, tensor = tmp_path / "private.l3z", torch.ones(3)
    path.touch(0o600)
    l3codec.save(tensor, path)
    assert tensor.untyped_storage().resizable() and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory as Linux gives it")
def test_memory_stays_bounded_with_many_threads(tmp_path):
    script = """
import re, sys, numpy as np, l3codec
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
weights = np.tile(np.random.default_rng(0).standard_normal(1_000_000, np.float32), 150)
before = peak()
l3codec.save(weights, sys.argv[1] + "/old")
weights[::50] *= 1.001
l3codec.save(weights, sys.argv[1] + "/new", base=sys.argv[1] + "/old")
print(peak() - before)
"""
    environment = os.environ | {"RAYON_NUM_THREADS": "64"}
    added = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment)
    assert int(added) < 300e6

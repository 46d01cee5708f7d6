"""CUDA tensors are coded on their GPU. `test_cuda_stand_in.py` also runs these tests where there is none."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda_machines import IS_STAND_IN, RealCuda, StandIn

import l3codec
from l3codec import _devices

# Falling back to the CPU warns.
pytestmark = pytest.mark.filterwarnings("error:l3codec codes")


@pytest.fixture
def gpu(request, monkeypatch):
    if not IS_STAND_IN:
        request.getfixturevalue("cuda")
    machine = StandIn(monkeypatch) if IS_STAND_IN else RealCuda()
    assert not (processor := l3codec.codes_on(machine.device)).startswith("the CPU"), processor
    return machine


@contextlib.contextmanager
def gpu_codes(*values):
    """Asserts that the GPU codes at least as many bytes as these tensors or dicts of tensors have."""
    tensors = [own for value in values for own in (value.values() if isinstance(value, dict) else [value])]
    coder = _devices._CODERS[0]
    before = coder._plain_bytes()
    yield
    assert coder._plain_bytes() - before >= sum(tensor.nbytes for tensor in tensors) > 0


def weights(*shape, seed=0, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def nudged(tensor):
    """Changes the lowest bit of one element in 50."""
    changed = tensor.clone(memory_format=torch.contiguous_format)
    changed.view(-1).view(torch.uint8)[:: 50 * tensor.itemsize] ^= 1
    return changed


def moved(state, gpu):
    return {name: tensor.to(gpu.device, copy=True) for name, tensor in state.items()}


def bits(tensor):
    return (
        tensor.cpu().resolve_conj().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    )


def assert_same(found, expected, gpu):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            assert_same(found[name], expected[name], gpu)
    else:
        assert (found.device.type, found.dtype, found.shape) == (gpu.device, expected.dtype, expected.shape)
        assert expected.numel() == 0 or torch.equal(bits(found), bits(expected))


def by_cpu(gpu, data, base=None):
    with gpu.as_host():
        return l3codec.compress(data, base=base)


def as_bytes(archive):
    return archive.cpu().numpy().tobytes()


def steps():
    """Two steps, whose tensors are coded as a delta, as equal, as unrelated, as reshaped and as new."""
    old = {"delta": weights(70_001), "f32": weights(300, 33, dtype=torch.float32), "same": weights(999)}
    new = {"delta": nudged(old["delta"]), "f32": nudged(old["f32"]), "same": old["same"].clone()}
    old |= {"unrelated": weights(5000, seed=1), "reshaped": weights(6, 7)}
    new |= {"unrelated": torch.ones(5000, dtype=torch.bfloat16), "reshaped": weights(7, 6), "new": weights(3)}
    return old, new


def steps_of_one_model():
    old, new = steps()
    return [{name: state[name] for name in ("delta", "f32", "same", "unrelated")} for state in (old, new)]


def test_archives_equal_the_cpus_for_every_width_and_odd_sizes(gpu):
    types = (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int8, torch.int64, torch.bool)
    state = {f"{dtype} {size}": weights(size, dtype=dtype) for dtype in types for size in (0, 1, 3, 4099)}
    state |= {"scalar": weights(), "complex": weights(5, dtype=torch.complex128)}
    state |= {"two arrays": weights((2 << 20) + 1)}
    expected, on_gpu = by_cpu(gpu, state), moved(state, gpu)
    with gpu_codes(state, state):
        assert l3codec.compress(on_gpu) == expected
        archive = l3codec.compress(on_gpu, device=gpu.device)
    assert (archive.device.type, archive.dtype, as_bytes(archive)) == (gpu.device, torch.uint8, expected)
    with gpu_codes(state, state):
        assert_same(l3codec.decompress(archive), state, gpu)
        assert_same(l3codec.decompress(expected, device=gpu.device), state, gpu)
    with gpu_codes(state["torch.float32 4099"]):
        assert_same(l3codec.decompress(archive, "torch.float32 4099"), state["torch.float32 4099"], gpu)


def test_a_checkpoint_without_bytes(gpu):
    empty = torch.empty(0, 3)
    archive = l3codec.compress(empty.to(gpu.device), device=gpu.device)
    assert as_bytes(archive) == by_cpu(gpu, empty)
    assert_same(l3codec.decompress(archive), empty, gpu)


VIEWS = {
    "transposed": lambda tensor: tensor.T,
    "strided": lambda tensor: tensor[::3, 1::2],
    "at an odd address": lambda tensor: tensor.view(torch.uint8).view(-1)[1:-2],
    "expanded": lambda tensor: tensor[0].expand(5, -1),
    "conjugated": lambda tensor: tensor.view(torch.complex64).conj(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_as_data_and_as_base(gpu, view):
    old = weights(123, 92)
    new = nudged(old)
    data, base = view(new.to(gpu.device)), view(old.to(gpu.device))
    with gpu_codes(data, data, data):
        assert l3codec.compress(data) == by_cpu(gpu, view(new))
        archive = l3codec.compress(data, base=base, device=gpu.device)
        assert_same(l3codec.decompress(archive, base=base), view(new), gpu)
    assert as_bytes(archive) == by_cpu(gpu, view(new), view(old))


def test_any_bytes_of_a_view_are_read_without_copying_it_whole(gpu):
    view = weights(4, 3, 2).to(gpu.device).permute(2, 0, 1)
    segment, expected = _devices.DeviceBytes(view), bits(view).numpy()
    for start in range(view.nbytes):
        for end in range(start + 1, view.nbytes + 1):
            assert np.array_equal(segment.read(start, end - start), expected[start:end])
    huge = _devices.DeviceBytes(torch.ones(1, dtype=torch.uint8, device=gpu.device).expand(2, 1 << 50))
    assert huge.read((1 << 50) - 2, 5).tolist() == [1] * 5


def test_a_checkpoint_with_tensors_on_both_sides(gpu, tmp_path):
    def checkpoint(device):
        tied = weights(300, 40).to(device)
        model = {"embedding": tied, "head": tied, "row": tied[7], "norm": weights(41, seed=1).to(device)}
        return {"model": model, "step": torch.tensor(5.0), "order": np.arange(1001), "epoch": 2}

    state = checkpoint(gpu.device)
    with gpu.as_host():
        l3codec.save(checkpoint("cpu"), tmp_path / "cpu.l3z")
    with gpu_codes(state["model"]["head"], state["order"], state["model"]["head"]):
        l3codec.save(state, tmp_path / "gpu.l3z")
        loaded = l3codec.load(tmp_path / "gpu.l3z", device=gpu.device)
    assert (tmp_path / "gpu.l3z").read_bytes() == (tmp_path / "cpu.l3z").read_bytes()
    assert_same(loaded["model"], state["model"], gpu)
    assert_same(loaded["step"], state["step"], gpu)
    assert loaded["model"]["row"].data_ptr() == loaded["model"]["head"][7].data_ptr()
    assert np.array_equal(loaded["order"], state["order"]) and loaded["epoch"] == 2


def test_learned_tensors_are_loaded_beside_the_others(gpu, path):
    state = {"first": weights(1001), "tokens": torch.arange(3000) // 7, "last": weights(77)}
    l3codec.save(moved(state, gpu), path, mode="learned")
    assert path.stat().st_size < 5000
    with gpu_codes(state):
        assert_same(l3codec.load(path, device=gpu.device), state, gpu)


def test_several_rounds(gpu, tmp_path):
    # A round has 48 MiB, or up to 1 GiB if all stays on the GPU. Lavapipe is too slow for the latter.
    repeats = 26 if IS_STAND_IN else 600
    old = {"first": weights(1001), "large": weights(1_000_003).repeat(repeats), "last": weights(77)}
    new = {name: nudged(tensor) for name, tensor in old.items()}
    base, data, path = moved(old, gpu), moved(new, gpu), tmp_path / "new.l3z"
    with gpu_codes(new, new):
        path.write_bytes(l3codec.compress(data))
        assert_same(l3codec.load(path, device=gpu.device), new, gpu)
    assert path.read_bytes() == by_cpu(gpu, new)

    (tmp_path / "old.l3z").write_bytes(by_cpu(gpu, old))
    with gpu_codes(new, new):
        archive = l3codec.compress(data, base=tmp_path / "old.l3z", device=gpu.device)
        assert_same(l3codec.decompress(archive, base=base), new, gpu)
    assert as_bytes(archive) == by_cpu(gpu, new, tmp_path / "old.l3z")

    # Only the last round can tell that this base is wrong.
    base["large"][-1] += 1
    before = moved(base, gpu)
    with pytest.raises(l3codec.DataError, match="is wrong"):
        l3codec.load(as_bytes(archive), base, in_place=True)
    assert_same(base, before, gpu)


@pytest.mark.parametrize("form", ["gpu", "host", "bytes", "safetensors", "archive", "torch.save"])
def test_bases_in_every_form(gpu, tmp_path, form):
    old, new = steps()
    path = tmp_path / "old"
    with gpu.as_host():
        file = l3codec.decompress(l3codec.compress(old), as_bytes=True)
    if form == "torch.save":
        torch.save(old, path)
    else:
        path.write_bytes(by_cpu(gpu, old) if form == "archive" else file)
    base = {"gpu": moved(old, gpu), "host": old, "bytes": file}.get(form, path)
    expected = by_cpu(gpu, new, old if form == "gpu" else base)
    assert len(expected) < len(by_cpu(gpu, new)) / 5
    with gpu_codes(new, new):
        assert l3codec.compress(moved(new, gpu), base=base) == expected
        assert_same(l3codec.decompress(expected, base=base, device=gpu.device), new, gpu)


def test_an_update_in_place(gpu, tmp_path):
    old, new = steps_of_one_model()
    base, data = moved(old, gpu), moved(new, gpu)
    # These are a tied tensor, and one that stays on the host.
    base |= {"tied": base["delta"], "host": weights(500)}
    data |= {"tied": data["delta"], "host": nudged(weights(500))}
    l3codec.save(data, tmp_path / "new.l3z", base)
    with gpu_codes(new, new):
        loaded = l3codec.load(tmp_path / "new.l3z", base, in_place=True)
    assert all(torch.equal(base[name], data[name]) for name in data)
    assert [own.data_ptr() for own in loaded.values()] == [own.data_ptr() for own in base.values()]


def test_a_wrong_base_is_refused_and_nothing_changes(gpu):
    old, new = steps_of_one_model()
    archive = l3codec.compress(moved(new, gpu), base=moved(old, gpu), device=gpu.device)
    with pytest.raises(l3codec.DataError, match="not given"):
        l3codec.decompress(archive)
    for name in ("delta", "same"):
        wrong = old | {name: old[name].clone()}
        wrong[name][-1] += 1
        base = moved(wrong, gpu)
        with gpu_codes(new), pytest.raises(l3codec.DataError, match=f'is wrong.*"{name}"'):
            l3codec.decompress(archive, base=base, in_place=True)
        assert_same(base, wrong, gpu)


@pytest.mark.parametrize("has_base", [False, True])
def test_damage_is_refused_and_nothing_changes(gpu, has_base):
    old, new = steps_of_one_model()
    base = moved(old, gpu)
    archive = l3codec.compress(moved(new, gpu), base=base if has_base else None, device=gpu.device)
    arrays_end = len(archive) - 16 - int.from_bytes(as_bytes(archive[-16:-8]), "little")
    for place in (arrays_end // 2, arrays_end * 3 // 4, arrays_end - 5):
        damaged = archive.clone()
        damaged[place] ^= 0x10
        with gpu_codes(new), pytest.raises(l3codec.DataError, match="tensor"):
            l3codec.decompress(damaged, base=base, in_place=True)
        assert_same(base, old, gpu)
    l3codec.decompress(archive, base=base, in_place=True)
    assert_same(base, new, gpu)


def test_an_array_that_is_coded_as_another_type_than_its_tensor(gpu):
    """The format allows that to other writers."""
    old, new = steps_of_one_model()
    del old["f32"]
    archive = by_cpu(gpu, new, old)
    start = len(archive) - 16 - int.from_bytes(archive[-16:-8], "little")
    directory = archive[start:-16].replace(b'"F32"', b'"I32"')
    checksum = zlib.crc32(directory).to_bytes(4, "little")
    archive = archive[:start] + directory + archive[-16:-8] + checksum + archive[-4:]
    with gpu_codes(new):
        found = l3codec.decompress(archive, base=moved(old, gpu), device=gpu.device)
    assert_same(found, new | {"f32": new["f32"].view(torch.int32)}, gpu)


def test_calls_wait_for_the_current_stream(gpu):
    old = weights(200, 300)
    new = nudged(old)
    expected, old_there, new_there = by_cpu(gpu, new, old), old.to(gpu.device), new.to(gpu.device)
    # The first calls compile kernels and allocate, which would outlast the stream's work.
    archive = l3codec.compress(new_there, base=old_there, device=gpu.device)
    l3codec.decompress(archive, base=old_there)

    with gpu_codes(new), gpu.busy_stream(late := torch.zeros_like(new_there), new_there):
        assert as_bytes(l3codec.compress(late, base=old_there, device=gpu.device)) == expected
    with gpu_codes(new), gpu.busy_stream(late := torch.zeros_like(archive), archive):
        assert_same(l3codec.decompress(late, base=old_there), new, gpu)
    with gpu_codes(new), gpu.busy_stream(late := torch.zeros_like(old_there), old_there):
        l3codec.decompress(expected, base=late, in_place=True)
        assert_same(late, new, gpu)
    # Other threads read a base that is not contiguous, and they have other streams.
    columns = old_there.T.contiguous()
    with gpu_codes(new), gpu.busy_stream(late := torch.zeros_like(columns), columns):
        assert l3codec.compress(new_there, base=late.T) == expected


def test_no_copy_runs_from_one_allocation_into_its_neighbour(gpu):
    with gpu.neighbours() as tensors:
        state = {str(number): tensor.fill_(number) for number, tensor in enumerate(tensors)}
        new = {name: nudged(tensor.cpu()) for name, tensor in state.items()}
        with gpu_codes(state, state):
            archive = l3codec.compress(moved(new, gpu), base=state)
            l3codec.decompress(archive, base=state, in_place=True)
        assert_same(state, new, gpu)


def test_tensors_of_another_gpu_pass_through_the_host(gpu, monkeypatch):
    old, new = steps_of_one_model()
    expected, describe = by_cpu(gpu, new, old), _devices.DeviceBytes.__init__

    def describe_as_elsewhere(segment, tensor):
        describe(segment, tensor)
        if segment.nbytes == old["delta"].nbytes:
            segment.ordinal, segment.address = 1, 1

    monkeypatch.setattr(_devices.DeviceBytes, "__init__", describe_as_elsewhere)
    base = moved(old, gpu)
    with gpu_codes(new, new):
        assert l3codec.compress(moved(new, gpu), base=base) == expected
        l3codec.decompress(expected, base=base, in_place=True)
    assert_same(base, new, gpu)


def test_threads_share_the_gpu(gpu):
    tensors = [weights(50_000 + seed, seed=seed) for seed in range(12)]

    def there_and_back(tensor):
        return l3codec.decompress(l3codec.compress(tensor.to(gpu.device), device=gpu.device))

    with gpu_codes(*tensors, *tensors), ThreadPoolExecutor(4) as threads:
        for found, tensor in zip(threads.map(there_and_back, tensors), tensors, strict=True):
            assert_same(found, tensor, gpu)


def test_memory_is_kept_until_it_is_released(gpu):
    tensor = weights(4 << 20).to(gpu.device)
    expected = l3codec.compress(tensor)
    kept = gpu.bytes_in_use()
    l3codec.release_gpu_memory()
    assert gpu.bytes_in_use() <= kept - 2 * tensor.nbytes
    with gpu_codes(tensor):
        assert l3codec.compress(tensor) == expected


def test_memory_is_taken_from_pytorchs_cache(gpu):
    tensor = weights(1 << 20).to(gpu.device)
    expected = l3codec.compress(tensor)
    l3codec.release_gpu_memory()
    with gpu.memory_in_cache(), gpu_codes(tensor):
        assert l3codec.compress(tensor) == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_leaves_the_gpu_alone(gpu):
    tensor = weights(1000).to(gpu.device)
    expected = l3codec.compress(tensor)
    child = multiprocessing.get_context("fork").Process(target=l3codec.release_gpu_memory, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert l3codec.compress(tensor) == expected


def check_without_vulkan():
    gpu = StandIn(pytest.MonkeyPatch()) if IS_STAND_IN else RealCuda()
    reason = "the CPU, because Vulkan does not see this GPU"
    assert l3codec.codes_on(gpu.device).startswith(reason)
    old, new = steps_of_one_model()
    base = moved(old, gpu)
    with pytest.warns(UserWarning, match=reason):
        archive = l3codec.compress(moved(new, gpu), base=base, device=gpu.device)
    assert as_bytes(archive) == by_cpu(gpu, new, old)
    with pytest.warns(UserWarning, match=reason):
        assert_same(l3codec.decompress(archive, base=base), new, gpu)
    with pytest.warns(UserWarning, match=reason):
        l3codec.decompress(archive, base=base, in_place=True)
    assert_same(base, new, gpu)


def test_without_vulkan_the_cpu_does_the_work_and_says_why(gpu, tmp_path):
    no_drivers = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
    command = [sys.executable, "-c", "import test_cuda_tensors as tests; tests.check_without_vulkan()"]
    run = subprocess.run(
        command, cwd=Path(__file__).parent, env=os.environ | no_drivers, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr

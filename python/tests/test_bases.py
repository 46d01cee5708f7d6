import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from test_checkpoints import exactly

import l3codec

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new.l3z"


@pytest.fixture
def old():
    torch.manual_seed(0)
    return {"a": torch.randn(200, 100).bfloat16(), "b": torch.randn(10_000), "none": torch.empty(0, 3)}


def stepped(state):
    """Copies the state, with its ties, and changes one value in 50."""
    state = copy.deepcopy(state)
    for tensor in state.values():
        tensor[..., ::50] *= 1.01
    return state


def every_form(state, folder):
    l3codec.save(state, folder / "old.l3z")
    safetensors.torch.save_file(state, folder / "old.safetensors")
    torch.save(state, folder / "old.pt")
    torch.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    (folder / "shards").mkdir()
    for name in state:
        safetensors.torch.save_file({name: state[name]}, folder / f"shards/{name}.safetensors")
    paths = [folder / name for name in ("old.l3z", "old.safetensors", "old.pt", "legacy.pt", "shards")]
    files = [l3codec.compress(state), bytearray(paths[1].read_bytes()), memoryview(paths[2].read_bytes())]
    return [state, *paths, str(paths[0]), *files]


def test_any_form_of_the_base_stands_for_any_other(old, path):
    new, forms = stepped(old), every_form(old, path.parent)
    for written_against in forms:
        l3codec.save(new, path, written_against)
        archive = l3codec.compress(new, base=written_against)
        assert max(path.stat().st_size, len(archive)) < 0.1 * len(l3codec.compress(new))
        assert path.read_bytes()[4] == archive[4] == 2
        for read_against in forms:
            assert exactly(l3codec.load(path, read_against)) == exactly(new)
            assert exactly(l3codec.decompress(archive, base=read_against)) == exactly(new)
    assert exactly(l3codec.decompress(archive, "b", base=old)) == exactly(new["b"])


def test_a_nested_checkpoint_finds_its_counterparts(old, path):
    def checkpoint(state):
        return {"model": state, "optimizer": {"state": {0: [state["b"] * 2]}}, "tied": state["a"][:]}

    before, after = checkpoint(old), checkpoint(stepped(old))
    torch.save(before, path.with_name("old.pt"))
    l3codec.save(before, path.with_name("old.l3z"))
    forms = [before, path.with_name("old.pt"), path.with_name("old.l3z")]
    for written_against in forms:
        l3codec.save(after, path, written_against)
        assert path.stat().st_size < 10_000
        assert all(exactly(l3codec.load(path, base)) == exactly(after) for base in forms)


def test_new_reshaped_and_retyped_tensors_come_back(old, path):
    old |= {"c": torch.randn(500), "d": torch.randn(500), "e": torch.randn(500), "gone": torch.ones(3)}
    new = stepped(old) | {"fresh": torch.randn(9), "c": old["c"].double(), "e": torch.randn(700)}
    new |= {"b": new["b"].view(100, 100), "d": new["d"].view(torch.int32)}
    del new["gone"]
    l3codec.save(new, path, old)
    assert exactly(l3codec.load(path, old)) == exactly(new)
    assert exactly(l3codec.decompress(l3codec.compress(new, base=old), base=old)) == exactly(new)


@pytest.mark.parametrize(
    "pick",
    [
        lambda values: values,
        lambda values: values.T,
        lambda values: values[::-2, ::2],
        lambda values: values.astype(">f8"),
        lambda values: values.view("f4,i4"),
        lambda values: values.tobytes(),
        lambda values: torch.from_numpy(values),
        lambda values: torch.from_numpy(values).T,
        lambda values: torch.from_numpy(values)[:, ::2],
        lambda values: torch.from_numpy(values).view(torch.complex128),
    ],
)
def test_single_arrays_tensors_and_bytes_take_a_base(pick, path):
    values = np.random.default_rng(0).standard_normal((200, 100))
    changed = values.copy()
    changed[1::20, ::10] += 1
    old, new = pick(values), pick(changed)
    archive, whole = l3codec.compress(new, base=old), l3codec.compress(new)
    assert len(archive) < 0.2 * len(whole)
    assert exactly(l3codec.decompress(archive, base=old)) == exactly(l3codec.decompress(whole))
    l3codec.save([new], path, [old])
    assert path.stat().st_size < 0.3 * len(whole)
    assert exactly(l3codec.load(path, [old])) == exactly([new])


def test_a_missing_or_wrong_base_is_refused_by_name(old, path):
    l3codec.save(old, path.with_name("old.l3z"))
    l3codec.save(stepped(old), path, path.with_name("old.l3z"))
    nearly = copy.deepcopy(old)
    nearly["b"].view(torch.int32)[-1] ^= 1
    l3codec.save(nearly, path.with_name("nearly.l3z"))
    for base in [None, nearly, path.with_name("nearly.l3z"), {"a": old["a"]}, {}, b"text"]:
        with pytest.raises(l3codec.DataError, match=r'new\.l3z: .*"old\.l3z"') as caught:
            l3codec.load(path, base)
        assert "chain" not in str(caught.value)
    for call in [lambda base: l3codec.load(path, base), lambda base: l3codec.save(old, path, base)]:
        with pytest.raises(FileNotFoundError, match=r"base .*absent\.l3z"):
            call(path.with_name("absent.l3z"))
        with pytest.raises(TypeError, match="state dict"):
            call(torch.nn.Linear(1, 1))
    assert exactly(l3codec.load(path, old)) == exactly(stepped(old))


def test_a_base_that_is_of_no_use_warns_and_is_not_needed(old, path):
    with pytest.warns(UserWarning, match="not used") as caught:
        l3codec.save(old, path, {"other": torch.ones(3)})
    assert [warning.filename for warning in caught] == [__file__]
    assert exactly(l3codec.load(path)) == exactly(old)


def test_saving_over_the_base_is_refused(old, tmp_path):
    every_form(old, tmp_path)
    (tmp_path / "link.l3z").symlink_to("old.l3z")
    (tmp_path / "shards/linked.pt").symlink_to("../old.pt")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for output, base in [
        ("old.l3z", "old.l3z"),
        ("shards/../old.l3z", "old.l3z"),
        ("old.l3z", "link.l3z"),
        ("link.l3z", "old.l3z"),
        ("shards/a.safetensors", "shards"),
        ("old.pt", "shards"),
    ]:
        with pytest.raises(OSError, match=f"{output}: it is the base"):
            l3codec.save(stepped(old), tmp_path / output, tmp_path / base)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_a_base_that_follows_the_model_loses_nothing(path):
    model = torch.nn.Linear(100, 100)
    frozen, stale = torch.randn(1000), model.state_dict()
    model.weight.data += 1
    with pytest.warns(UserWarning, match=r"shares its memory .* 2 of .*'model\.weight'.*deepcopy"):
        l3codec.save({"model": model.state_dict(), "x": frozen}, path, {"model": stale, "x": frozen.clone()})
    expected = exactly({"model": model.state_dict(), "x": frozen})
    model.weight.data += 1
    assert exactly(l3codec.load(path, {"x": frozen})) == expected
    for data in [stale, frozen, model.weight.T, frozen.numpy(), bytearray(b"abc" * 100)]:
        with pytest.warns(UserWarning, match="shares its memory"):
            archive = l3codec.compress(data, base=data)
        assert l3codec.decompress(archive, as_bytes=True) == l3codec.decompress(
            l3codec.compress(data), as_bytes=True
        )


def test_each_step_of_a_chain_is_stored_against_the_last(old, tmp_path):
    paths, states = [tmp_path / f"{step}.l3z" for step in range(4)], [old]
    l3codec.save(old, paths[0])
    for path in paths[1:]:
        states.append(stepped(states[-1]))
        l3codec.save(states[-1], path, base=states[-2])
    state, weights = None, l3codec.load(paths[0])
    for path, expected in zip(paths, states, strict=True):
        state = l3codec.load(path, base=state)
        l3codec.load(path, base=weights, in_place=True)
        assert exactly(state) == exactly(weights) == exactly(expected)
    how = r'"2\.l3z".*not given.*base=load\(step2, base=step1\)'
    with pytest.raises(l3codec.DataError, match=rf"3\.l3z: .*{how}"):
        l3codec.load(paths[3], base=paths[2])
    with pytest.raises(l3codec.DataError, match=rf"4\.l3z: .*{how}"):
        l3codec.save(old, tmp_path / "4.l3z", base=paths[2])
    assert sorted(tmp_path.iterdir()) == paths


def test_a_loaded_base_has_the_same_names_in_another_process(tmp_path):
    def state():
        return {"seen": {bytes([number] * 300) for number in range(20)}, "flags": [bytes(1), bytes(1)]}

    paths = [tmp_path / "1.l3z", tmp_path / "2.l3z"]
    l3codec.save(state(), paths[0])
    l3codec.save(state(), paths[1], base=state())
    script = "import sys, l3codec; print(len(l3codec.load(sys.argv[2], l3codec.load(sys.argv[1]))['seen']))"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    assert subprocess.check_output([sys.executable, "-c", script, *paths], env=environment).strip() == b"20"


def tied_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(100, 100), torch.nn.Linear(100, 100))
    model[1].weight = model[0].weight
    return model


@pytest.fixture(params=["save", "compress"])
def archive_of(request, path):
    def saved(new, base):
        l3codec.save(new, path, base)
        return path.read_bytes()

    return saved if request.param == "save" else lambda new, base: l3codec.compress(new, base=base)


def test_a_model_with_tied_weights_is_updated_in_place(archive_of):
    model = tied_model()
    new = stepped(model.state_dict())
    archive, loss = archive_of(new, model.state_dict()), model(torch.arange(3)).sum()
    result = l3codec.load(archive, model.state_dict(), in_place=True)
    assert all(torch.equal(new[name], own) for name, own in model.state_dict().items())
    assert result["1.weight"].data_ptr() == model[0].weight.data_ptr()
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_what_only_the_archive_ties_is_updated_in_place_too(archive_of):
    state = tied_model().state_dict()
    new = stepped(state)
    with torch.inference_mode():
        apart = {name: tensor.clone() for name, tensor in state.items()}
    l3codec.load(archive_of(new, state), apart, in_place=True)
    assert exactly(apart) == exactly(dict(new))


def test_views_and_repeated_containers_are_updated_in_place(old, path):
    def checkpoint(state):
        views = {"rows": state["a"].clone().T, "parts": state["b"].clone().split(4000)}
        return {"model": state, "again": state, "views": views, "array": state["b"].numpy().copy()}

    base, new = checkpoint(old), checkpoint(stepped(old))
    l3codec.save(new, path, base)
    base["again"], array = copy.deepcopy(old), base["array"].copy()
    assert exactly(l3codec.load(path, base, in_place=True)) == exactly(new)
    assert exactly(base) == exactly(new | {"array": array})


def assert_untouched(archive, base, error, match):
    before = exactly(base)
    with pytest.raises(error, match=match):
        l3codec.load(archive, base, in_place=True)
    assert exactly(base) == before


def test_a_wrong_base_or_damage_changes_no_tensor(archive_of, old):
    archive = archive_of(stepped(old), old)
    for name in "ab":
        wrong = copy.deepcopy(old)
        wrong[name].view(-1)[-1] += 1
        assert_untouched(archive, wrong, l3codec.DataError, "is wrong")
    directory_at = len(archive) - 16 - int.from_bytes(archive[-16:-8], "little")
    for place in range(8, directory_at, 97):
        damaged = archive[:place] + bytes([archive[place] ^ 255]) + archive[place + 1 :]
        assert_untouched(damaged, old, l3codec.DataError, None)


def test_a_base_that_cannot_take_the_update_is_left_alone(archive_of):
    new, memory = {"a": torch.randn(4, 6), "b": torch.randn(4, 6)}, torch.zeros(6, 6)
    archive, first = archive_of(new, None), {"a": torch.zeros(4, 6)}
    for base, cause in [
        (first, "needs 'b'"),
        (first | {"b": torch.zeros(6, 4)}, "needs 'b'"),
        (first | {"b": torch.zeros(4, 6, dtype=torch.int32)}, "needs 'b'"),
        (first | {"b": torch.zeros(4, 12)[:, ::2]}, "layout"),
        (first | {"b": torch.zeros(4, 6)._neg_view()}, "layout"),
        (first | {"b": np.zeros((4, 6), np.float32)}, "outside the base's tensors"),
        (first | {"b": first["a"]}, "ties 'a' to 'b'"),
        ({"a": memory[:4], "b": memory[2:]}, "overlap"),
    ]:
        assert_untouched(archive, base, ValueError, cause)


def test_an_update_in_place_needs_the_same_layout_and_stays_within_the_tensors(path):
    l3codec.save({"w": torch.randn(3, 3, 3).permute(1, 0, 2)}, path)
    assert_untouched(path, {"w": torch.zeros(3, 3, 3).permute(0, 2, 1)}, ValueError, "cannot write")
    matrix = torch.zeros(5, 5)
    l3codec.save({"w": torch.ones(5, 5)[:, 0]}, path)
    assert_untouched(path, {"w": matrix[:, 0]}, ValueError, "outside the base's tensors")
    assert not matrix.any()


def test_in_place_is_never_ignored(old, path):
    l3codec.save(old, path)
    for arguments in [{}, {"base": path}, {"base": old, "device": "cpu"}]:
        with pytest.raises(ValueError, match="in_place needs"):
            l3codec.load(path, in_place=True, **arguments)
    l3codec.save({"a": np.ones(3)}, path)
    for archive in [path, l3codec.compress(np.ones(3)), l3codec.compress(np.zeros(3, "f4,i2"))]:
        assert_untouched(archive, {"a": np.zeros(3)}, ValueError, "gives none")
    for arguments in [{"name": "a"}, {}]:
        with pytest.raises(ValueError, match="gives none"):
            l3codec.decompress(l3codec.compress(old), **arguments, as_bytes=True, base=old, in_place=True)


def test_the_file_that_a_base_was_loaded_from_is_not_replaced(tmp_path):
    path, steps = tmp_path / "latest.l3z", [{"w": torch.arange(9000.0) + step} for step in range(4)]
    l3codec.save(steps[0], path)
    with pytest.raises(OSError, match="latest.l3z: it is the base"):
        l3codec.save(steps[1], path, base=l3codec.load(path))
    with pytest.raises(OSError, match="it is the base"):
        l3codec.save(steps[1], path, base=path.read_bytes())
    # Another checkpoint may be replaced.
    l3codec.save(steps[2], path, base=steps[1])
    with pytest.raises(OSError, match="it is the base"):
        l3codec.save(steps[3], path, base=l3codec.load(path, base=steps[1]))


def test_tied_and_channels_last_weights_are_sent_once_and_updated_in_place(path):
    def step():
        weight = torch.randn(30, 20, 3, 3)
        return {"a": weight, "b": weight, "last": weight.to(memory_format=torch.channels_last) + 1}

    old, new = step(), step()
    new["a"].copy_(old["a"] * 1.001)
    message = l3codec.compress(new, base=old)
    assert len(message) < len(l3codec.compress({"a": new["a"], "last": new["last"]}, base=old)) + 300
    l3codec.save({"a": old["a"], "b": old["b"]}, path)
    assert torch.equal(l3codec.decompress(path, "b"), old["a"])
    assert torch.equal(l3codec.decompress(message, "b", base=path), new["a"])
    l3codec.decompress(message, base=old, in_place=True)
    assert all(torch.equal(old[name], new[name]) for name in new) and not old["last"].is_contiguous()

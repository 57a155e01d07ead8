"""Damaged and odd weight files: Python and C agree with each other, and with the safetensors library."""

import json
import zlib

import numpy as np
import pytest
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.numpy import load_file, save_file

import forno
from forno.runtime.weights import BITS
from tests.support.packages import BEST, imported, loader_in_c, scaler

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return forno.compile(scaler(), tmp_path_factory.mktemp("files") / "scaler", target=BEST)


@pytest.fixture(scope="module")
def outcomes(folder):
    """A function that gives, for each content, the values of `w` or the error, on which Python and C must agree."""
    package, load = imported(folder), loader_in_c(folder)

    def of(contents):
        paths = [folder.with_name(f"{number}.safetensors") for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        for path, by_c in zip(paths, load(*paths), strict=True):
            try:
                package.load_weights(path)
            except ValueError as error:
                assert isinstance(by_c, str), (path.read_bytes(), error)
                yield by_c
            else:
                assert not isinstance(by_c, str), path.read_bytes()
                assert package.get_weights()["w"].tobytes() == by_c["w"].tobytes()
                yield by_c["w"].tolist()

    return lambda contents: list(of(contents))


def entry(code="F32", shape=(3,), offsets=(0, 12), **more):
    return json.dumps({"dtype": code, "shape": shape, "data_offsets": offsets, **more})


def file_of(header, size=12):
    text = header.replace("W", f'"w":{entry()}').encode(errors="surrogateescape")
    return len(text).to_bytes(8, "little") + text + np.arange(40, dtype="float32").tobytes()[:size]


def library_takes(content):
    try:
        return "w" in dict(deserialize(content))
    except SafetensorError:
        return False


def test_headers_are_judged_as_the_library_judges_them(outcomes):
    wholes = ["{W}", " {W}", "{ W }\n\t ", "{W}x", "{W}\0", "{W,}", "{W", "[W]", "{W,W}", "\ufeff{W}", "null", ""]
    metadata = ["null", "{}", "[]", "1", '""', "false", '{"a":null}', '{"a":1}', '{"a":{}}', '{"a":"1","a":"2"}']
    texts = [
        "\\u0000",
        "\\ud83d\\ude00",
        "é😀",
        "\n",
        "\\x",
        "\\u12",
        "\\/",
        "\udcff",
        "\udcc0\udc80",
        "\udce0\udc9f\udcbf",
    ]
    metadata += [f'{{"a":"{text}"}}' for text in texts]
    extras = ["[{}, [], null, true]", "-1.5e+3", "01", "1.", "NaN", "-", "nul", '{"a":{"b":"}"}}']
    contents = [file_of(each) for each in wholes] + [file_of(f'{{"__metadata__":{each},W}}') for each in metadata]
    contents += [file_of(f'{{"w":{entry()[:-1]},"extra":{each}}}}}') for each in extras]
    contents += [file_of("{W}", size) for size in (0, 11, 13, 16)]
    others = [entry(offsets=each) for each in [(0, 12), (8, 20), (12, 24), (16, 28), (24, 12), (12,), (12, 24, 36)]]
    others += [entry(offsets=each) for each in [(12.0, 24), (-12, 0), (True, 13), "ab", None, (12, 2**64 + 24)]]
    others += [entry(shape=(0,), offsets=(each, each)) for each in (0, 4, 12, 16)]
    others += [entry(shape=each, offsets=(12, 24)) for each in [(), (2,), (-3, -1), (3.0,), 3, (1,) * 40 + (3,)]]
    others += [entry(shape=(2**62 + 3,), offsets=(12, 24)), entry("F4", (1,), (12, 12)), "{}", "null", "3"]
    others += [entry(code, (96 // BITS.get(code, 8),), (12, 24)) for code in [*BITS, "F128", "f32", None]]
    contents += [file_of(f'{{W,"other":{each}}}', size) for each in others for size in (12, 20, 24, 28)]
    contents += [file_of(f'{{"w\\u0000":{entry()}}}'), file_of(f'{{"\\u0077":{entry()}}}')]
    taken = [outcome == [0, 1, 2] for outcome in outcomes(contents)]
    assert [each for each, takes in zip(contents, taken, strict=True) if takes != library_takes(each)] == []
    assert 30 < sum(taken) < len(taken) / 2


def test_no_changed_bit_changes_the_weights(folder, outcomes):
    content = (folder / "weights.safetensors").read_bytes()
    flipped = [content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :] for at in range(len(content))]
    results = outcomes(flipped)
    assert all(isinstance(each, str) or each == [0, 1, 2] for each in results)
    assert all("checksum does not match" in each for each in results[-12:])


def test_python_and_c_write_the_crc32_of_all_that_follows_it(folder, outcomes):
    outcomes([content := (folder / "weights.safetensors").read_bytes()])
    assert folder.with_name("0.safetensors.by-c").read_bytes() == content
    with safe_open(folder / "weights.safetensors", "np") as file:
        checksum = file.metadata()["forno_checksum"]
    assert int(checksum, 16) == zlib.crc32(content.partition(checksum.encode())[2])


def test_a_file_that_the_library_edited_loads_with_the_stale_checksum(folder, outcomes, tmp_path):
    with safe_open(folder / "weights.safetensors", "np") as file:
        metadata = file.metadata()
    save_file({"w": load_file(folder / "weights.safetensors")["w"] * 2}, tmp_path / "edited", metadata)
    assert outcomes([(tmp_path / "edited").read_bytes()]) == [[0, 2, 4]]


@pytest.mark.parametrize(
    ("name", "old", "new"), [("libscaler.so", b"safetensors", b"safeTensors"), ("manifest.json", b"[3]", b"[2]")]
)
def test_a_package_with_damaged_code_is_refused_by_name(tmp_path, name, old, new):
    path = forno.compile(scaler(), tmp_path / "scaler", target=BEST) / name
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ImportError, match=f"{name} is damaged"):
        imported(path.parent)

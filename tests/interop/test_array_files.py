"""Whatever NumPy writes goes into the `refluent` binary, and comes out as NumPy reads it."""

import io
import pickle
import subprocess
import zipfile

import numpy as np
import pytest
import refluent as rf

NUMBERS = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def echo(tmp_path):
    """Feeds a file's bytes through a pipe, and gives the array that the program saw, or its error."""
    with rf.Program() as program:
        rf.data("x", [-1, -1, -1], "float64")
    program.save(tmp_path / "echo.pb")

    def feed(content):
        command = ["refluent", "run", "echo.pb", "--feed", "x=/dev/stdin", "--fetch", "x", "--out", "out.npz"]
        done = subprocess.run(command, cwd=tmp_path, input=content, capture_output=True)
        assert done.returncode in (0, 1)
        return done.stderr.decode() if done.returncode else np.load(tmp_path / "out.npz")["x"]

    return feed


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


@pytest.mark.parametrize("code", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"])
def test_each_type_in_each_order(echo, code):
    for byte_order, axis_order in ["<C", ">F"]:
        array = (NUMBERS * 11 - 100).astype(byte_order + code, order=axis_order) // 2
        array = array.astype(byte_order + code, order=axis_order)
        np.testing.assert_array_equal(echo(written(np.save, array)), array.astype("float64"), strict=True)


def test_every_float16(echo):
    array = np.arange(2**16, dtype="uint16").view("float16").reshape(1, 1, -1)
    np.testing.assert_array_equal(echo(written(np.save, array)), array)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version(echo, version):
    np.testing.assert_array_equal(echo(written(np.lib.format.write_array, NUMBERS, (version, 0))), NUMBERS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_each_kind_of_archive(echo, monkeypatch, save, zip64):
    with monkeypatch.context() as patch:
        if zip64:
            patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        content = written(save, other=[1], x=NUMBERS)
    assert (b"PK\6\6" in content) == zip64
    np.testing.assert_array_equal(echo(content), NUMBERS)


def test_the_rest_is_refused_with_the_cause(echo):
    assert "pickle" in echo(pickle.dumps(NUMBERS))
    assert "pickled" in echo(written(np.savez, x=NUMBERS.astype(object)))
    assert "dates" in echo(written(np.save, NUMBERS.astype("datetime64[s]")))
    assert "'a' and 'b'" in echo(written(np.savez, a=NUMBERS, b=NUMBERS))
    assert "empty" in echo(b"")

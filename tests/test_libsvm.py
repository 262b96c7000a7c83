import bz2
import gzip
import lzma

import pytest

import thinwire as tw

CLEAN = b"1 1:0.5 3:2\n-1 2:1\n1\n"
ROWS = [[0.5, 0, 2], [0, 1, 0], [0, 0, 0]]
ARCHIVES = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b" ", b"\t"),
        b"\xef\xbb\xbf" + CLEAN,
        b"# caf\xe9\n\n +1 qid:7 1:5e-1  3:2 # note\n\n-1 qid:7 2:1 \n1.0\n\n",
        b"1 0:0.5 2:2\n-1 1:1\n1\n",
    ],
)
def test_files_as_they_are_found_give_the_clean_result(write, content):
    data = tw.load(write(content))
    assert data.features.toarray().tolist() == ROWS
    assert data.labels.tolist() == [1, -1, 1]


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_archives_open(write, suffix):
    data = tw.load(write(ARCHIVES[suffix](CLEAN), "data" + suffix))
    assert data.features.toarray().tolist() == ROWS


@pytest.mark.parametrize("suffix", ARCHIVES)
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:12] + b"junk" + b[16:]])
def test_a_damaged_archive_is_named(write, suffix, damage):
    with pytest.raises(tw.InputError, match=rf"data\{suffix}"):
        tw.load(write(damage(ARCHIVES[suffix](CLEAN * 500)), "data" + suffix))


@pytest.mark.parametrize(
    ("training", "test", "expected"),
    [
        (b"1 0:1 2:1\n", b"1 1:5\n", ([[1, 0, 1]], [[0, 5, 0]])),
        (b"1 1:1 3:1\n", b"1 1:5\n", ([[1, 0, 1]], [[5, 0, 0]])),
        (b"1 1:1\n", b"1 3:5\n", ([[1, 0, 0]], [[0, 0, 5]])),
        (b"1 2:1\n", b"1\n", ([[0, 1]], [[0, 0]])),
    ],
)
def test_files_share_an_index_base_and_a_width(write, training, test, expected):
    loaded = tw.load_all([write(training), write(test, "test")])
    assert tuple(data.features.toarray().tolist() for data in loaded) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 2:x", "expected"),
        (b"1 2", "expected"),
        (b"yes 2:1", "expected"),
        (b"1 3:1 2:1", "ascending"),
        (b"1 -2:1", "expected"),
        (b"1 2:nan", "NaN"),
        (b"inf 2:1", "infinite"),
        (b"1 1000000000000:1", "limit"),
        (b"1 2000000000:1", "limit"),
    ],
)
def test_a_damaged_line_is_named(write, line, cause):
    with pytest.raises(tw.InputError, match=f"data, line 6: .*{cause}"):
        tw.load(write(b"# title\n\n" + CLEAN + line + b"\n" + CLEAN))


@pytest.mark.parametrize(("content", "cause"), [(b"", "no rows"), (b"1\n2\n", "no features")])
def test_an_empty_file_is_refused(write, content, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.load(write(content))

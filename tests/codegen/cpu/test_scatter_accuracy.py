"""However many entries land on one row, a float32 scatter is about as accurate as NumPy's matmul."""

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno.codegen.cpu.parallel.scatters import CountedScatter
from forno.codegen.target import host_families
from tests.random_graphs import argument, compare, variable
from tests.support.plans import cpu, plan_for, plan_of

pytestmark = pytest.mark.cpu

MANY = 200_000


@pytest.fixture(params=[1, 2])
def threads(request, monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", str(request.param))
    return request.param


def skewed(rows, count=MANY):
    """Half of the entries land on row 0, a few other rows are crowded, and most are not."""
    return np.minimum(np.random.default_rng(0).zipf(1.7, count) - 1, rows - 1)


def positive(*shape):
    return np.random.default_rng(1).random(shape, "float32") + np.float32(0.5)


def assert_accurate(found, indices, values):
    """`found` is zero but for `values`, added into the rows `indices`."""
    ones = np.ones(len(indices))
    exact = scipy.sparse.csr_array((ones, (indices, np.arange(len(ones)))), (len(found), len(ones))) @ values
    longest = (indices == np.arange(16)[:, None]).astype("float32") @ values
    numpy_error = np.abs(longest - exact[:16]).max(1) / np.maximum(exact[:16].max(1), 1)
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, exact, rtol=min(max(4 * numpy_error.max(), 1.5e-6), 3e-6))


def test_repeated_indices_after_calls_of_other_widths(threads):
    base, rows, values = T.fmatrix(), T.lvector(), T.fmatrix()
    add = forno.function([base, rows, values], T.inc_subtensor(base[rows], values))
    for height, width, count in [(3000, 40, MANY), (3000, 40, 3), (50, 3, MANY), (3000, 21, MANY), (20, 21, 0)]:
        indices, terms = skewed(height, count), positive(count, width)
        assert_accurate(add(np.zeros((height, width), "float32"), indices, terms), indices, terms)


def test_the_gradient_of_a_large_embedding_stays_routed(threads):
    table, words, slopes = forno.shared(np.zeros((30_000, 37), "float32")), T.lmatrix(), T.ftensor3()
    gradient = forno.grad((table[words] * slopes).sum(), table)
    step = forno.function([words, slopes], updates={table: table / 2 + gradient})
    indices, terms = skewed(30_000), positive(MANY, 37)
    indices[-600:] = 29_999
    arguments = indices.reshape(100, -1), terms.reshape(100, -1, 37)
    step(*arguments)
    assert_accurate(table.get_value(), indices, terms)
    last = plan_of(step, *arguments, backend=cpu(threads, "")).stages[-1]
    [scatter] = (nest for nest in last.nests if isinstance(nest, CountedScatter))
    assert last.extent == 30_000
    assert scatter.writes[0].buffer in last.local, "the gradient exists for one block of rows at a time"


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
def test_a_long_row_or_column_of_a_sparse_matrix(threads, transposed):
    x, dense = forno.sparse.csr_matrix(dtype="float32"), T.fmatrix()
    indices, terms = skewed(2000), positive(MANY, 50)
    matrix = scipy.sparse.csr_array((np.ones(MANY, "float32"), (indices, np.arange(MANY))), (2000, MANY))
    product = forno.function([x, dense], (x.T if transposed else x) @ dense)
    assert_accurate(product(matrix.T.tocsr() if transposed else matrix, terms), indices, terms)


FORMS = {
    "two indices": lambda i, v: T.inc_subtensor(T.zeros((300, 300, 4))[i // 300, i % 300], v).reshape((-1, 4)),
    "columns": lambda i, v: T.inc_subtensor(T.zeros((4, 90_000))[:, i], v.T).T,
    "single elements": lambda i, v: T.inc_subtensor(T.zeros((4, 90_000))[T.arange(4)[:, None], i[None]], v.T).T,
    "through a slice": lambda i, v: forno.grad(((x := T.zeros((90_001, 9)))[1:, ::2][:, :4][i] * v).sum(), x)[1:, :8:2],
    "in a loop": lambda i, v: forno.scan(
        lambda scale, table: T.inc_subtensor((table * 0)[i], v * scale), T.arange(2.0), T.zeros((90_000, 4))
    )[0][-1],
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_scatter(threads, form):
    rows, values = T.lvector(), T.specify_shape(given := T.fmatrix(), (None, 4))
    indices, terms = skewed(90_000), positive(MANY, 4)
    assert_accurate(forno.function([rows, given], FORMS[form](rows, values))(indices, terms), indices, terms)


def test_crowded_rows_start_from_the_table_and_keep_nan_and_infinity(threads):
    base, rows, values = T.fmatrix(), T.lvector(), T.fmatrix()
    add = forno.function([base, rows, values], T.inc_subtensor(base[rows], values))
    # Every row is crowded, and then only just, so all the float64 sums are in use; the second call finds them stale.
    for counts in ([2000] * 5, [513] * 5, [511, 512, 513, 514, 1]):
        indices = np.random.default_rng(0).permutation(np.repeat(np.arange(5), counts))
        start = np.arange(300 * 20, dtype="float32").reshape(300, 20)
        terms = np.random.default_rng(1).integers(-4, 5, (len(indices), 20)).astype("float32")
        own = np.flatnonzero(indices == 2)
        start[2, :3] = np.inf, np.nan, -np.inf
        terms[own[0], 3], terms[own[-1], 4], terms[own[9], 5], terms[own[5], 2] = np.inf, -np.inf, np.nan, np.inf
        wanted = start.copy()
        with np.errstate(invalid="ignore"):
            np.add.at(wanted, indices, terms)
        np.testing.assert_array_equal(add(start, indices, terms), wanted)


def test_a_bad_index_is_refused_before_it_is_counted():
    rows, values = T.lvector(), T.fmatrix()
    add = forno.function([rows, values], T.inc_subtensor(T.zeros((3000, 40))[rows], values))
    with pytest.raises(IndexError, match="index 10000000000 "):
        add([0] * 999 + [10**10], positive(1000, 40))


@pytest.mark.slow
@pytest.mark.parametrize("family", host_families())
@pytest.mark.parametrize("places", [("n",), ("n", 3), (45, "n")])
def test_each_block_of_rows_finds_its_own_entries(family, places):
    table = variable("float32", (20_000, 35))
    rows = T.cast(argument("uint8", places), "int64").T % 3 * 9999
    update = table / 2 + forno.grad(T.sqr(table[rows]).sum(), table)
    compare([], {table: update}, [{"n": 5}, {"n": 1601}], threads=2, cpu=family, fence=True)
    plan = plan_for([], {table: update}, 1601, cpu(2, family))
    assert any(stage.extent == 20_000 and stage.block for stage in plan.stages)

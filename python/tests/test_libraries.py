"""Libraries with threads of their own work after a restore, or say why not. None hangs."""

import importlib.util

import pytest

pytestmark = pytest.mark.once


def session(make_sandbox, module):
    if not importlib.util.find_spec(module):
        pytest.skip(f"needs {module}")
    sandbox = make_sandbox(env={"OMP_NUM_THREADS": "2", "POLARS_MAX_THREADS": "2"})
    return sandbox, sandbox.python()


@pytest.mark.parametrize(
    ("module", "setup", "work"),
    [
        (
            "pyarrow",
            "import numpy as np, pandas as pd, pyarrow.parquet as pq\n"
            "a = np.arange(250_000.0).reshape(500, 500) % 7\n"
            "pd.DataFrame(a[:, :4], columns=list('abcd')).to_parquet('t.parquet')",
            "(a @ a).sum(), pq.read_table('t.parquet').group_by('a').aggregate([]).num_rows,"
            " pd.read_parquet('t.parquet').groupby('a').b.sum().max()",
        ),
        (
            "sklearn",
            "import numpy as np; from sklearn.cluster import KMeans\n"
            "a = np.arange(6000.0).reshape(-1, 2) % 97",
            "round(KMeans(3, random_state=0, n_init=1).fit(a).inertia_)",
        ),
        (
            "duckdb",
            "import duckdb; db = duckdb.connect(config={'threads': 8})\n"
            "db.execute('create table t as select range as n from range(500000)')",
            "db.sql('select n % 3, sum(n) from t group by 1 order by 1').fetchall()",
        ),
    ],
    ids=["numpy-pandas-arrow", "scikit-learn", "duckdb"],
)
def test_it_works_on_both_sides_of_a_checkpoint(make_sandbox, module, setup, work):
    sandbox, py = session(make_sandbox, module)
    expected = py.run(f"{setup}\n{work}", check=True).value
    for _ in range(2):
        checkpoint = sandbox.checkpoint()
        assert py.run(work, check=True).value == expected
        assert sandbox.restore(checkpoint).sessions[0].source == "live"
        assert py.run(work, check=True).value == expected
    if module == "duckdb":  # it joins the threads that it lost
        py.run("other = duckdb.connect(config={'threads': 8}); db.close()", check=True, timeout=60)


def test_polars_says_that_it_cannot_compute_and_keeps_its_data(make_sandbox):
    sandbox, py = session(make_sandbox, "polars")
    work = "df.filter(pl.col('a') > 2).height"
    py.run(f"import pickle, polars as pl; df = pl.DataFrame({{'a': range(9)}}); {work}", check=True)
    checkpoint = sandbox.checkpoint()
    assert py.run(work).value == "6"
    assert "'polars'" in " ".join(sandbox.restore(checkpoint).sessions[0].left_behind)
    assert "Polars cannot compute" in py.run(work).error.message
    py.run("with open('df', 'wb') as file: pickle.dump(df, file)", check=True)
    py.reset()
    load = "import pickle, polars as pl; df = pickle.load(open('df', 'rb'))"
    assert py.run(f"{load}; {work}").value == "6"

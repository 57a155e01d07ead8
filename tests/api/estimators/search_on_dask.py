"""Run a search on a Dask cluster of two local processes, and again without it."""

import distributed.utils
import joblib
from sklearn.model_selection import GridSearchCV

from tests.api.estimators.networks import X, Y, quick

# Dask may look for this machine's address by opening a route to a public one. The test stays on the loopback.
distributed.utils._get_ip = lambda *arguments, **options: "127.0.0.1"


def scores(jobs):
    search = GridSearchCV(quick(), {"alpha": [1e-3, 10]}, cv=2, n_jobs=jobs, scoring="neg_log_loss", refit=False)
    return search.fit(X, Y).cv_results_["mean_test_score"].tolist()


if __name__ == "__main__":
    alone = scores(1)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        cluster.get_client() as client,
    ):
        with joblib.parallel_config("dask"):
            assert scores(-1) == alone
        print(sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0)

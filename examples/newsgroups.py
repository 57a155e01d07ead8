"""Sort posts into the 20 newsgroups, with a perceptron on sparse TF-IDF features."""

from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import fetch_20newsgroups
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from command_line import parser_with
from forno import estimators, layers, nonlinearities

PARTS = ("train", "test")


class Classifier(
    estimators.Network, estimators.SGDNesterovMomentum, estimators.CategoricalCrossentropy, estimators.L2Regularization
):
    def create_layers(self, X_dim, y_dim, random_state):
        words = layers.InputLayer((None, X_dim))
        hidden = layers.DenseLayer(words, 500, name="hidden")
        return words, layers.DenseLayer(hidden, y_dim, nonlinearity=nonlinearities.softmax, name="out")


def downloaded():
    """The word counts and the labels of each part."""
    posts = [fetch_20newsgroups(subset=part) for part in PARTS]
    counter = CountVectorizer(min_df=10).fit(posts[0].data)
    return [(counter.transform(each.data), each.target) for each in posts]


def stored(folder):
    labels = np.load(folder / "20news_labels.npz")
    return [(scipy.sparse.load_npz(folder / f"20news_{part}_counts.npz"), labels[f"y_{part}"]) for part in PARTS]


def main():
    parser = parser_with(__doc__, "epochs", 10)
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with 20news_train_counts.npz and 20news_test_counts.npz (CSR), and 20news_labels.npz "
        "(y_train, y_test). By default scikit-learn downloads the posts",
    )
    options = parser.parse_args()
    try:
        (train_counts, y_train), (test_counts, y_test) = stored(options.data) if options.data else downloaded()
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot get the posts: {error}")
    tfidf = TfidfTransformer().fit(train_counts)
    X_train, X_test = tfidf.transform(train_counts), tfidf.transform(test_counts)

    def on_batch(stats):
        if stats["batch_num"] % 10 == 0:
            print(".", end="", flush=True)

    def on_epoch(stats):
        losses = f"training loss {stats['avg_train_loss']:.3f}, test loss {model.loss(X_test, y_test):.3f}"
        print(f" epoch {stats['epoch']}: {losses}, {stats['t_epoch'].total_seconds():.2f} s")

    model = Classifier(learning_rate=0.1, alpha=1e-4, batch_size=128, n_epochs=options.epochs, random_state=0)
    model.set_params(batch_callback=on_batch, epoch_callback=on_epoch).fit(X_train, y_train)
    print(f"Test accuracy: {model.score(X_test, y_test):.2%}")


if __name__ == "__main__":
    main()

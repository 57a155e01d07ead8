"""Search for a perceptron's learning rate and penalty on scikit-learn's digits. All the points share their programs."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from command_line import parser_with
from forno.estimators import MLPClassifier

epochs = parser_with(__doc__, "epochs", 200).parse_args().epochs
X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

pipeline = Pipeline([("scale", StandardScaler()), ("mlp", MLPClassifier(max_iter=epochs, tol=1e-3, random_state=0))])
grid = {"mlp__learning_rate_init": [0.001, 0.003, 0.01, 0.03], "mlp__alpha": [1e-4, 1e-2, 1]}
search = GridSearchCV(pipeline, grid, cv=3, n_jobs=-1).fit(X_train, y_train)

print(f"Best of {len(search.cv_results_['params'])} points: {search.best_params_}")
print(f"Test accuracy: {search.score(X_test, y_test):.2%}")

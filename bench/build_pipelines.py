"""Build classical models as their converters write them, each with 1 row and 1,000 rows of input.

Writes NAME.onnx, NAME.0.npz and NAME.1.npz. With --others, the models are not the ten of the
manual's table, but a wider choice of estimators, types and labels.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoostedInput
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import (
    calibration,
    cluster,
    compose,
    datasets,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

np.random.seed(0)
PLAIN, Y = datasets.make_classification(3000, 30, n_informative=12, n_classes=3)
X = (PLAIN * np.geomspace(0.1, 100, 30) + np.linspace(-50, 50, 30)).astype("f4")
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
TWO, WORDS, AMOUNT = Y % 2, np.array(list("abc"))[Y], PLAIN[:, :5].sum(1) + Y

Built = tuple[onnx.ModelProto, dict[str, np.ndarray]]
scaler, logistic = preprocessing.StandardScaler, linear_model.LogisticRegression


def numeric(*steps: Any, rows: int = 2000, x: np.ndarray = X, y: np.ndarray = Y) -> Built:
    fitted = make_pipeline(*steps).fit(x[:rows], y[:rows])
    return to_onnx(fitted, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), {"X": x}


def table(estimator: Any, y: np.ndarray = Y, codes: bool = False, **encoding: Any) -> Built:
    """Eight columns of numbers, some of them missing, and four of words or of their codes."""
    numbers = {f"n{i}": np.where(np.random.rand(len(X)) < 0.05, np.nan, X[:, i]) for i in range(8)}
    numbers = {name: column.astype("f4") for name, column in numbers.items()}
    kinds = np.arange(40) * 3 if codes else [f"k{j}" for j in range(40)]
    words = {f"c{i}": np.random.choice(kinds, len(X)) for i in range(4)}
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False, **encoding)
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), scaler()), list(numbers)), (encoder, list(words))
    )
    frame = pd.DataFrame(numbers | words).astype(dict.fromkeys(words, int if codes else object))
    category = Int64TensorType if codes else StringTensorType
    types = [(name, (category if name in words else FloatTensorType)([None, 1])) for name in frame]
    fitted = make_pipeline(columns, estimator).fit(frame[:2000], y[:2000])
    feeds = {name: column[:, None] for name, column in (numbers | words).items()}
    return to_onnx(fitted, initial_types=types), feeds


def texts(vectorizer: Any, estimator: Any) -> Built:
    lines = np.array([" ".join(f"w{j}" for j in np.random.randint(0, 3000, 20)) for _ in X])
    fitted = make_pipeline(vectorizer, estimator).fit(lines, WORDS)
    types = [("X", StringTensorType([None, 1]))]
    return to_onnx(fitted, initial_types=types), {"X": lines[:, None]}


def boosted(estimator: Any, x: np.ndarray = X, y: np.ndarray = Y, **options: Any) -> Built:
    is_light = isinstance(estimator, lightgbm.LGBMModel)
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    types = [("X", BoostedInput([None, 30]))]
    return convert(estimator.fit(x[:2000], y[:2000]), initial_types=types, **options), {"X": x}


def forest(count: int = 20, depth: int | None = 6) -> Any:
    return ensemble.RandomForestClassifier(count, max_depth=depth)


LIGHT, EXTREME = {"n_estimators": 60, "n_jobs": 1, "verbose": -1}, {"n_estimators": 60, "n_jobs": 1}
TEN: dict[str, Callable[[], Built]] = {
    "logistic": lambda: numeric(scaler(), logistic()),
    "pca_ridge": lambda: numeric(scaler(), decomposition.PCA(20), linear_model.Ridge()),
    "perceptron": lambda: numeric(scaler(), neural_network.MLPClassifier((64,), max_iter=20)),
    "forest": lambda: numeric(scaler(), forest(50, 8)),
    "isolation": lambda: numeric(ensemble.IsolationForest(n_estimators=30)),
    "neighbours": lambda: numeric(scaler(), neighbors.KNeighborsClassifier(), rows=300),
    "columns": lambda: table(logistic()),
    "words": lambda: texts(TfidfVectorizer(lowercase=False), logistic()),
    "lightgbm": lambda: boosted(lightgbm.LGBMClassifier(**LIGHT)),
    "xgboost": lambda: boosted(xgboost.XGBClassifier(**EXTREME)),
}
OTHERS: dict[str, Callable[[], Built]] = {
    "logistic_binary": lambda: numeric(preprocessing.MinMaxScaler(), logistic(), y=TWO),
    "ridge_double": lambda: numeric(scaler(), linear_model.Ridge(), x=X.astype("f8")),
    "logistic_gaps": lambda: numeric(impute.SimpleImputer(), scaler(), logistic(), x=GAPS, y=WORDS),
    "logistic_selected": lambda: numeric(
        preprocessing.RobustScaler(), feature_selection.SelectKBest(), logistic()
    ),
    "ridge_classifier": lambda: numeric(scaler(), linear_model.RidgeClassifier()),
    "ridge_outputs": lambda: numeric(scaler(), linear_model.Ridge(), y=PLAIN[:, :4]),
    "sgd": lambda: numeric(scaler(), linear_model.SGDClassifier("log_loss")),
    "poisson": lambda: numeric(scaler(), linear_model.PoissonRegressor()),
    "discriminant": lambda: numeric(scaler(), discriminant_analysis.LinearDiscriminantAnalysis()),
    "whitened": lambda: numeric(scaler(), decomposition.PCA(10, whiten=True), logistic()),
    "normalized": lambda: numeric(scaler(), preprocessing.Normalizer(), logistic()),
    "one_vs_rest": lambda: numeric(scaler(), multiclass.OneVsRestClassifier(logistic())),
    "linear_svr": lambda: numeric(scaler(), svm.LinearSVR(), y=AMOUNT),
    "svc_linear": lambda: numeric(scaler(), svm.SVC(kernel="linear"), rows=500),
    "svc_linear_odds": lambda: numeric(
        scaler(), svm.SVC(kernel="linear", probability=True), rows=500, y=TWO
    ),
    "svc_rbf": lambda: numeric(scaler(), svm.SVC(), rows=500, y=TWO),
    "svc_poly": lambda: numeric(scaler(), svm.SVC(kernel="poly"), rows=500),
    "svr_linear": lambda: numeric(scaler(), svm.SVR(kernel="linear"), rows=500, y=AMOUNT),
    "svr_rbf": lambda: numeric(scaler(), svm.SVR(), rows=500, y=AMOUNT),
    "one_class": lambda: numeric(scaler(), svm.OneClassSVM(), rows=500),
    "calibrated": lambda: numeric(scaler(), calibration.CalibratedClassifierCV(logistic(), cv=3)),
    "bayes": lambda: numeric(scaler(), naive_bayes.GaussianNB()),
    "bayes_binary": lambda: numeric(scaler(), naive_bayes.BernoulliNB()),
    "k_means": lambda: numeric(scaler(), cluster.KMeans(8)),
    "mixture": lambda: numeric(scaler(), mixture.GaussianMixture(3), x=X[:, :8]),
    "gaussian_process": lambda: numeric(
        scaler(),
        gaussian_process.GaussianProcessRegressor(
            gaussian_process.kernels.RBF(5), alpha=0.1, optimizer=None
        ),
        rows=300,
        x=X.astype("f8"),
        y=AMOUNT,
    ),
    "neighbours_raw": lambda: numeric(neighbors.KNeighborsRegressor(), rows=300, y=AMOUNT),
    "neighbours_weighted": lambda: numeric(
        scaler(), neighbors.KNeighborsClassifier(weights="distance"), rows=300
    ),
    "neighbours_city": lambda: numeric(scaler(), neighbors.KNeighborsClassifier(p=1), rows=300),
    "outlier_factor": lambda: numeric(
        scaler(), neighbors.LocalOutlierFactor(novelty=True), rows=300
    ),
    "perceptron_amount": lambda: numeric(
        scaler(), neural_network.MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=20), y=AMOUNT
    ),
    "tree": lambda: numeric(scaler(), tree.DecisionTreeClassifier(), y=WORDS),
    "forest_binary": lambda: numeric(preprocessing.MinMaxScaler(), forest(50, None), y=TWO),
    "forest_double": lambda: numeric(scaler(), forest(), x=X.astype("f8")),
    "forest_gaps": lambda: numeric(impute.SimpleImputer(), scaler(), forest(), x=GAPS),
    "forest_outputs": lambda: numeric(
        scaler(), ensemble.ExtraTreesRegressor(20, max_depth=8), y=PLAIN[:, :3]
    ),
    "isolation_scaled": lambda: numeric(scaler(), ensemble.IsolationForest(n_estimators=20)),
    "boosting": lambda: numeric(scaler(), ensemble.GradientBoostingClassifier(), rows=500, y=TWO),
    "boosting_amount": lambda: numeric(ensemble.GradientBoostingRegressor(), rows=500, y=AMOUNT),
    "histograms": lambda: numeric(ensemble.HistGradientBoostingClassifier(max_iter=20), x=GAPS),
    "ada_boost": lambda: numeric(scaler(), ensemble.AdaBoostClassifier(n_estimators=20)),
    "ada_boost_amount": lambda: numeric(ensemble.AdaBoostRegressor(n_estimators=20), y=AMOUNT),
    "bagging": lambda: numeric(scaler(), ensemble.BaggingClassifier()),
    "bagging_amount": lambda: numeric(ensemble.BaggingRegressor(), y=AMOUNT),
    "voting": lambda: numeric(
        scaler(),
        ensemble.VotingClassifier(
            [("a", forest()), ("b", forest(5)), ("c", logistic())],
            voting="soft",
            flatten_transform=False,
        ),
    ),
    "voting_amount": lambda: numeric(
        ensemble.VotingRegressor(
            [(str(depth), tree.DecisionTreeRegressor(max_depth=depth)) for depth in (3, 5, 7)]
        ),
        y=AMOUNT,
    ),
    "stacking": lambda: numeric(
        scaler(), ensemble.StackingClassifier([("a", forest()), ("b", logistic())], cv=2)
    ),
    "tree_outputs": lambda: numeric(
        scaler(),
        multioutput.MultiOutputRegressor(tree.DecisionTreeRegressor(max_depth=6)),
        y=PLAIN[:, :3],
    ),
    "columns_codes": lambda: table(linear_model.Ridge(), AMOUNT, codes=True),
    "columns_dropped": lambda: table(logistic(), TWO, drop="first"),
    "columns_forest": lambda: table(forest()),
    "word_counts": lambda: texts(CountVectorizer(lowercase=False), naive_bayes.MultinomialNB()),
    "word_pairs": lambda: texts(
        TfidfVectorizer(lowercase=False, ngram_range=(1, 2), max_features=5000), logistic()
    ),
    "lightgbm_binary": lambda: boosted(lightgbm.LGBMClassifier(**LIGHT), GAPS, TWO),
    "lightgbm_split": lambda: boosted(lightgbm.LGBMRegressor(**LIGHT), GAPS, AMOUNT, split=10),
    "xgboost_binary": lambda: boosted(xgboost.XGBClassifier(**EXTREME), GAPS, TWO),
    "xgboost_amount": lambda: boosted(xgboost.XGBRegressor(**EXTREME), GAPS, AMOUNT),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.build_pipelines", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--others", action="store_true", help="build the wider choice")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name, build in (OTHERS if arguments.others else TEN).items():
        model, feeds = build()
        onnx.save(model, arguments.folder / f"{name}.onnx")
        for index, rows in enumerate((1, 1000)):
            arrays = {key: array[-rows:] for key, array in feeds.items()}
            np.savez(arguments.folder / f"{name}.{index}.npz", **arrays)


if __name__ == "__main__":
    main()

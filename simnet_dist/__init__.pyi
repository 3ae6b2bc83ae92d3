# The public names. This file is also read at run time, to import each on its first use.
from .cluster.estimator import CLARA as CLARA
from .cluster.estimator import KMedoids as KMedoids
from .dann.estimator import DANN as DANN
from .dann.estimator import sweep_linear_svm as sweep_linear_svm
from .duplicates.estimator import find_duplicates as find_duplicates
from .duplicates.link.estimator import link as link
from .errors import InputError as InputError
from .errors import SimnetError as SimnetError
from .errors import SimnetWarning as SimnetWarning
from .gower.estimator import Gower as Gower
from .impute.estimator import GowerImputer as GowerImputer
from .lookalike.estimator import lookalikes as lookalikes
from .matching.estimator import match as match
from .matching.estimator import matched_table as matched_table
from .method.loading import load as load
from .network.estimator import SimilarityLayer as SimilarityLayer
from .network.estimator import SimilarityNetworkClassifier as SimilarityNetworkClassifier
from .network.estimator import SimilarityNetworkRegressor as SimilarityNetworkRegressor
from .network.estimator import compare_treatments as compare_treatments
from .outliers.estimator import outlier_scores as outlier_scores
from .run.page import plots as plots

__version__: str

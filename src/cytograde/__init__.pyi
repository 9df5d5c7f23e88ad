from .core.cell import Cell as Cell
from .core.errors import InputError as InputError
from .datasets.measurement import measure_dataset as measure_dataset
from .estimators.classifiers import TunedClassifier as TunedClassifier
from .estimators.selectors import FriedmanSelector as FriedmanSelector
from .estimators.selectors import KolmogorovSmirnovSelector as KolmogorovSmirnovSelector
from .estimators.selectors import KruskalWallisSelector as KruskalWallisSelector
from .estimators.selectors import StepwiseFSelector as StepwiseFSelector
from .estimators.selectors import WelchSelector as WelchSelector
from .estimators.stepwise import StepwiseSVM as StepwiseSVM
from .evaluation.evaluate import EvaluationResult as EvaluationResult
from .evaluation.evaluate import evaluate as evaluate
from .features.measure import measure as measure
from .inference.pixel_size import PixelSizeEstimate as PixelSizeEstimate
from .models.bundle import ModelBundle as ModelBundle
from .models.model_file import load_model as load_model
from .screening.api import estimate_mpp as estimate_mpp
from .screening.api import screen as screen
from .screening.loading import load_result as load_result
from .screening.result import Result as Result
from .studies.study import StudyResult as StudyResult
from .studies.study import study as study
from .training.train import TrainingResult as TrainingResult
from .training.train import train as train

__version__: str

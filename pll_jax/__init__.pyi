# The public names. `__all__` is made from this list.
from . import data as data, losses as losses, methods as methods, networks as networks
from ._base.errors import DivergenceError as DivergenceError, InputError as InputError
from .data.dataset import Dataset as Dataset
from .estimator import PartialLabelClassifier as PartialLabelClassifier
from .fitting.fit import Epoch as Epoch, fit as fit
from .fitting.scorers import candidate_scorer as candidate_scorer
from .methods._shared.definition import MethodDefinition as MethodDefinition
from .methods._shared.own_loss import method_from_loss as method_from_loss
from .methods.registry import register_method as register_method
from .metrics.identifiability import mcc as mcc
from .models.loading import load_model as load_model
from .models.model import Model as Model
from .reading.candidate_encoder import CandidateEncoder as CandidateEncoder
from .reading.loading import load_dataset as load_dataset
from .report.comparison import Comparison as Comparison, compare as compare
from .report.study import Study as Study, run_study as run_study
from .studies.cross_validation import (
    CrossValidation as CrossValidation,
    cross_validate as cross_validate,
)
from .studies.reference_network import reference_logits as reference_logits
from .training.config import BaseConfig as BaseConfig, Config as Config, setting as setting
from .training.method import Method as Method
from .training.solver import Solver as Solver
from .workflows.fit_file import FileFit as FileFit, fit_file as fit_file

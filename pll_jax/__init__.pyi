# The public names. `__all__` is made from this list.
from . import (
    cli as cli,
    data as data,
    labels as labels,
    losses as losses,
    methods as methods,
    networks as networks,
    report as report,
)
from ._base.errors import DivergenceError as DivergenceError, InputError as InputError
from .data.candidate_encoder import CandidateEncoder as CandidateEncoder
from .data.dataset import Dataset as Dataset
from .estimator import PartialLabelClassifier as PartialLabelClassifier
from .features.encoder_backbones import (
    encoder_backbone as encoder_backbone,
    encoder_tokens as encoder_tokens,
)
from .fitting.fit import fit as fit
from .fitting.options import Epoch as Epoch, Options as Options
from .fitting.scorers import candidate_scorer as candidate_scorer
from .methods._shared.definition import MethodDefinition as MethodDefinition
from .methods._shared.own_loss import method_from_loss as method_from_loss
from .methods._shared.terms import change_terms as change_terms
from .methods.registry import register_method as register_method
from .metrics.identifiability import mcc as mcc
from .models.loading import load_model as load_model
from .models.model import Model as Model
from .reading.loading import load_dataset as load_dataset
from .studies.candidate_sources import CandidateSource as CandidateSource
from .studies.cells import Cell as Cell, Result as Result
from .studies.cross_validation import (
    CrossValidation as CrossValidation,
    cross_validate as cross_validate,
)
from .studies.reference_network import reference_logits as reference_logits
from .training.config import BaseConfig as BaseConfig, Config as Config, setting as setting
from .training.method import Method as Method
from .training.solver import Solver as Solver
from .workflows.aggregate import Aggregation as Aggregation, aggregate as aggregate
from .workflows.compare import Comparison as Comparison, compare as compare
from .workflows.fit_file import FileFit as FileFit, fit_file as fit_file
from .workflows.reproduce import reproduce as reproduce
from .workflows.review import review as review
from .workflows.study import Study as Study, run_study as run_study

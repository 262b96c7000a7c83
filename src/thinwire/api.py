"""Everything that `import thinwire as tw` offers."""

from thinwire.comparison import compare
from thinwire.compressors.base import Compressor
from thinwire.compressors.check import check_compressor
from thinwire.compressors.custom import custom_compressor
from thinwire.compressors.specs import compressor
from thinwire.data.dataset import Dataset
from thinwire.data.scaling import Scaling
from thinwire.data.sources import load, load_all
from thinwire.data.splits import hold_out, split
from thinwire.distributed.launch import across_ranks, prepare
from thinwire.errors import InputError
from thinwire.experiments.reproduction import reproduce
from thinwire.methods.assembly import method
from thinwire.methods.estimators import Estimator
from thinwire.methods.exchange import Exchange
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.problems.functions import FiniteSum, Stream
from thinwire.problems.models import LeastSquares, LogisticRegression, Softmax
from thinwire.problems.predictor import Predictor
from thinwire.results.folder import open_run
from thinwire.results.ranking import Comparison
from thinwire.results.report import report
from thinwire.results.result import Result, Sweep
from thinwire.theory.audit import audit
from thinwire.theory.certificate import Certificate, certify
from thinwire.theory.constants import Constants
from thinwire.theory.estimators import EstimatorConstants
from thinwire.training import run, sweep

__all__ = [
    "Certificate",
    "Comparison",
    "Compressor",
    "Constants",
    "Dataset",
    "Estimator",
    "EstimatorConstants",
    "Exchange",
    "FiniteSum",
    "InputError",
    "LeastSquares",
    "LogisticRegression",
    "Method",
    "Predictor",
    "Problem",
    "Result",
    "Scaling",
    "Softmax",
    "Stream",
    "Sweep",
    "across_ranks",
    "audit",
    "certify",
    "check_compressor",
    "compare",
    "compressor",
    "custom_compressor",
    "hold_out",
    "load",
    "load_all",
    "method",
    "open_run",
    "prepare",
    "report",
    "reproduce",
    "run",
    "split",
    "sweep",
]

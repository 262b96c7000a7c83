"""Everything that `import thinwire as tw` offers: the names that this module imports."""

from thinwire.compressors.base import Compressor
from thinwire.compressors.custom import check_compressor, custom_compressor
from thinwire.compressors.specs import compressor
from thinwire.data.dataset import Dataset, hold_out, split
from thinwire.data.scaling import Scaling
from thinwire.data.sources import load, load_all
from thinwire.errors import InputError, LinkError, StorageError
from thinwire.experiments.reproduction import reproduce
from thinwire.methods.catalogue import method
from thinwire.methods.estimators import Estimator
from thinwire.methods.exchange import Exchange, LossReport, Report
from thinwire.methods.method import Method
from thinwire.methods.optimizers import Optimizer
from thinwire.problems.base import Problem
from thinwire.problems.functions import FiniteSum, Stream
from thinwire.problems.linear.models import LeastSquares, LogisticRegression, Softmax
from thinwire.problems.linear.predictor import Predictor
from thinwire.results.folder import open_run
from thinwire.results.formatting import Comparison
from thinwire.results.report import report
from thinwire.results.result import Result, Sweep
from thinwire.theory.audit import audit
from thinwire.theory.certificate import Certificate, certify
from thinwire.theory.constants import Constants, EstimatorConstants
from thinwire.training.comparison import compare
from thinwire.training.preparing import across_ranks, prepare
from thinwire.training.runs import run, sweep

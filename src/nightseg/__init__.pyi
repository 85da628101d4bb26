# The public names. Type checkers read this list, and so does __init__.py.

from .data.check import check as check
from .errors import NightsegError as NightsegError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.stress import stress as stress
from .exporting.export import export as export
from .nn.ciconv import CIConv2d as CIConv2d
from .predict.invariant import invariant as invariant
from .predict.load import load as load
from .predict.result import Result as Result
from .predict.segment import segment as segment
from .predict.segmenter import Segmenter as Segmenter
from .serving.serve import serve as serve
from .streets.render import render as render
from .studies.study import study as study
from .training.adapt import adapt as adapt
from .training.distil import distil as distil
from .training.recipes import recipes as recipes
from .training.teach import teach as teach
from .training.train import train as train

__version__: str

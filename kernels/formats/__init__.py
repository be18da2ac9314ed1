"""The parts of which a layer is composed: its activations, its weights and its epilogue."""

from xconform.kernels.formats.activations import FloatActivations, Int8Activations
from xconform.kernels.formats.codes import CodebookWeights, IntegerWeights, SuperBlockWeights
from xconform.kernels.formats.epilogue import Epilogue
from xconform.kernels.formats.weights import CustomWeights, FloatWeights, SparseWeights

__all__ = [
    "CodebookWeights",
    "CustomWeights",
    "Epilogue",
    "FloatActivations",
    "FloatWeights",
    "Int8Activations",
    "IntegerWeights",
    "SparseWeights",
    "SuperBlockWeights",
]

"""A model with hand-set weights for the synthetic cells, which retraining cannot change.

Its networks unmix the three stains of `cytograde.synthetic`, and threshold the result. It grades
nothing else correctly. Only the quality network is the shipped one.
"""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from cytograde.core.classes import GRADE_BY_CATEGORY, GRADES, CellClass, ClassSchema, Role
from cytograde.core.palette import get_class_colors
from cytograde.estimators.layers import DenseLayer
from cytograde.imaging.normalization import NORMALIZED_MPP
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.imaging.resampling import resample_image
from cytograde.models.cell_classifier import ClassifierThresholds
from cytograde.models.model_file import encode_model, load_model
from cytograde.models.operating_point import OperatingPoint
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.runtime.onnx_session import OnnxNetwork

# The optical densities of hematoxylin and the two cytoplasmic stains, in red, green and blue.
STAINS = np.array([[0.95, 1.1, 0.6], [0.3, 1.25, 1.1], [1.45, 0.8, 0.7]])
SAMPLER = FoveatedPatchSampler(center_mpp=0.4, radius_um=52)
OFFSETS_UM = resample_image(SAMPLER.offsets, 0.5) * NORMALIZED_MPP
RADII_UM = np.linalg.norm(OFFSETS_UM, axis=2)
AREAS_UM2 = np.gradient(OFFSETS_UM[..., 0], axis=1) * np.gradient(OFFSETS_UM[..., 1], axis=0)


class GraphBuilder:
    def __init__(self):
        self.nodes, self.constants = [], []

    def add(self, operator, *inputs, **attributes):
        """Add a node, and return its output's name. An input that is no name is a constant."""
        names = [item if isinstance(item, str) else self.add_constant(item) for item in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_stain_maps(self, stride=1):
        """Return the densities of hematoxylin and of cytoplasm, each of shape (n, 1, h, w)."""
        pixels = self.add("Transpose", "pixels", perm=[0, 3, 1, 2])
        pixels = self.add("Cast", pixels, to=TensorProto.FLOAT)
        mean = np.eye(3, 4)[..., None, None] * np.ones((stride, stride)) / (256 * stride**2)
        light = self.add("Conv", pixels, mean, np.full(3, 1 / 256), strides=[stride] * 2)
        log_light, unmixing = self.add("Log", light), -np.linalg.inv(STAINS).T
        rows = unmixing[0], unmixing[1] + unmixing[2]
        return [self.add("Conv", log_light, row.reshape(1, 3, 1, 1)) for row in rows]

    def add_soft_threshold(self, value, threshold):
        return self.add("HardSigmoid", value, alpha=5.0, beta=0.5 - 5 * threshold)

    def build_network(self, output):
        pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [*"nhw", 4])
        output = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "small", [pixels], [output], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        return OnnxNetwork(model.SerializeToString())


def build_detector_network():
    """The heat map is the nuclear mask, blurred until each nucleus has one peak."""
    graph = GraphBuilder()
    heat = graph.add_soft_threshold(graph.add_stain_maps(stride=4)[0], 0.45)
    kernel = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.8**2))
    kernel = np.outer(kernel, kernel)[None, None] / kernel.sum() ** 2
    heat = graph.add("Conv", heat, kernel, [1e-4], pads=[5] * 4)
    # A large nucleus has a flat top, which the detector's sharpening would split into a ring.
    maximum = graph.add("MaxPool", heat, kernel_shape=[7, 7], pads=[3] * 4)
    falloff = graph.add("Mul", graph.add("Log", graph.add("Div", heat, maximum)), 7.0)
    logits = graph.add("Add", graph.add("Add", graph.add("Log", heat), falloff), 3.0)
    return graph.build_network(graph.add("Squeeze", logits, [1]))


def build_classifier_network():
    """The embedding is the nuclear area, the leukocyte evidence and the perinuclear halo."""
    graph = GraphBuilder()
    hematoxylin, cytoplasm = graph.add_stain_maps()
    nucleus, dense = (graph.add_soft_threshold(hematoxylin, level) for level in (0.45, 1.3))
    center, ring = RADII_UM < 5, (RADII_UM > 14) & (RADII_UM < 18)
    terms = [
        (nucleus, AREAS_UM2 * (RADII_UM < 9) / 100),
        (graph.add("Sub", dense, graph.add("Mul", nucleus, 0.3)), center / center.sum()),
        (cytoplasm, ring / ring.sum() - center / center.sum()),
    ]
    features = [graph.add("Flatten", graph.add("Conv", x, w[None, None])) for x, w in terms]
    weights = np.array([[-6.0, 0, 0, -6], [0, 0, 0, 60], [0, 8, -8, 0]])
    bias = [6.0, 0, -2, 7, 0, 0, 0]
    features = graph.add("Concat", *features, axis=1)
    return graph.build_network(graph.add("Gemm", features, np.hstack([weights, np.eye(3)]), bias))


def build_segmenter_network():
    graph = GraphBuilder()
    hematoxylin, cytoplasm = graph.add_stain_maps()
    nucleus = graph.add("Min", graph.add("Sub", hematoxylin, 0.45), (10 - RADII_UM) / 4)
    body = graph.add("Min", graph.add("Sub", cytoplasm, 0.08), (28 - RADII_UM) / 20)
    logits = graph.add("Concat", nucleus, graph.add("Max", nucleus, body), axis=1)
    return graph.build_network(
        graph.add("Transpose", graph.add("Mul", logits, 20.0), perm=[0, 2, 3, 1])
    )


def build_scale_network():
    """It has no precision, so it neither estimates nor contradicts a pixel size."""
    graph = GraphBuilder()
    maps = graph.add("Conv", graph.add_stain_maps(stride=16)[0], np.zeros((2, 1, 1, 1)), [0.0, -20])
    return graph.build_network(graph.add("Transpose", maps, perm=[0, 2, 3, 1]))


def build_small_model():
    colors, classes = get_class_colors(GRADES), []
    for name, role in (("NILM", Role.NORMAL), ("LSIL", Role.ABNORMAL), ("HSIL", Role.ABNORMAL)):
        grade = GRADE_BY_CATEGORY[name]
        classes.append(CellClass(name, role, grade, colors[grade]))
    classes.append(CellClass("leukocyte", Role.NON_EPITHELIAL, ""))
    # The outer two are extreme, so that each changes some grade of any field.
    abnormal_weights = {"sensitive": 1e4, "balanced": 1.0, "specific": 1e-6}
    shipped = load_model()
    classifier = replace(
        shipped.cell_classifier,
        schema=ClassSchema(tuple(classes)),
        sampler=SAMPLER,
        network=build_classifier_network(),
        prefilter=None,
        layers=(DenseLayer(np.eye(7, 4), np.zeros(4)),),
        outlier_detector=MahalanobisOutlierDetector(np.eye(3), np.array([4.0])),
        thresholds=ClassifierThresholds(0.0, 0.0, 1.0, (0.0, 0.0), (0.0,) * 3),
        operating_points={
            name: OperatingPoint((1.0, weight, weight, 1.0), (1.0,) * 3, (1.0,) * 4)
            for name, weight in abnormal_weights.items()
        },
    )
    return replace(
        shipped,
        detector=replace(shipped.detector, network=build_detector_network(), min_score=0.3),
        segmenter=replace(shipped.segmenter, network=build_segmenter_network(), sampler=SAMPLER),
        scale_network=build_scale_network(),
        cell_classifier=classifier,
        training_image_hashes=(),
        provenance={"made_by": "the tests"},
    )


def write_small_model(path):
    path.write_bytes(encode_model(build_small_model(), include_all_networks=True))
    return path

"""Makes one ONNX graph for any batch size out of two for fixed ones.

The two differ only in their constants. Sizes that differ are taken to be linear in the number of
rows, and are computed from the input's shape. A run at a third size has to confirm that.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from jobs.training.export.graph import Graph, Unsupported, element_type

# Primes that no layer is likely to have as a size, which would make one graph simpler.
TRACED_ROWS = (53, 59)
BATCH = "batch"


def free_batch_size(model: onnx.ModelProto, other: onnx.ModelProto) -> None:
    """Changes `model`. The two were traced at TRACED_ROWS."""
    nodes, twins = model.graph.node, other.graph.node
    if [node.op_type for node in nodes] != [node.op_type for node in twins]:
        raise Unsupported("the network loops over the rows of a batch")
    new_shapes = {node.input[1] for node in nodes if node.op_type == "Reshape"}
    graph = Graph(prefix=f"/{BATCH}")
    rows = graph.add("Gather", graph.add("Shape", model.graph.input[0].name), graph.tensor(0))
    for node, twin in zip(nodes, twins, strict=True):
        if node.op_type != "Constant" or node.attribute == twin.attribute:
            graph.nodes.append(node)
            continue
        graph.place = node.doc_string or "the network"
        small, large = (numpy_helper.to_array(each.attribute[0].t) for each in (node, twin))
        if node.output[0] in new_shapes and (small != large).sum() == 1 and -1 not in small:
            made = graph.tensor(np.where(small == large, small, -1))
        else:
            made = _for_any_batch(graph, rows, small, large)
        graph.nodes.append(helper.make_node("Identity", [made], node.output))
    rewritten = onnx.GraphProto(node=graph.nodes)
    model.graph.ClearField("node")
    model.graph.ClearField("value_info")
    model.graph.node.extend(rewritten.node)

    ends = zip(
        (*model.graph.input, *model.graph.output),
        (*other.graph.input, *other.graph.output),
        strict=True,
    )
    for end, twin_end in ends:
        axes = (each.type.tensor_type.shape.dim for each in (end, twin_end))
        for axis, twin_axis in zip(*axes, strict=True):
            if (axis.dim_value, twin_axis.dim_value) == TRACED_ROWS:
                axis.dim_param = BATCH
            elif axis != twin_axis:
                axis.Clear()


def _for_any_batch(graph: Graph, rows: str, small: NDArray[Any], large: NDArray[Any]) -> str:
    if small.shape == large.shape and small.dtype.kind == "i":
        slope, rest = np.divmod(large - small, TRACED_ROWS[1] - TRACED_ROWS[0])
        if not rest.any():
            scaled = graph.add("Mul", rows, graph.tensor(slope, np.int64))
            sizes = graph.add("Add", scaled, graph.tensor(small - slope * TRACED_ROWS[0], np.int64))
            return graph.add("Cast", sizes, to=element_type(small.dtype))
    elif small.shape != large.shape:
        # The same values for each row, such as the zeros that an LSTM starts from.
        axes = zip(small.shape, large.shape, strict=True)
        one_row = small[tuple(slice(None if a == b else 1) for a, b in axes)]
        if (small == one_row).all() and (large == one_row).all():
            shape = _for_any_batch(graph, rows, np.array(small.shape), np.array(large.shape))
            return graph.add("Expand", graph.tensor(one_row), shape)
    raise Unsupported(f"{graph.place} uses a constant that depends on the batch size")

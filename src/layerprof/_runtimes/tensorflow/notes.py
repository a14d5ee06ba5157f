"""What is said of TensorFlow's traces."""

from layerprof_probe.protocol.notes import warning


@warning
def gpu_nodes_without_kernels() -> str:
    return "No kernel was recorded, so GPU nodes have only their time to launch. Use FULL_TRACE with CUPTI."


@warning
def opaque_xla_cluster() -> str:
    return "An XLA cluster is one opaque layer. To see inside, turn off jit_compile and auto-jit."


@warning
def opaque_control_flow() -> str:
    return (
        "A loop or branch that TensorFlow did not lower is one opaque layer. To see its iterations, build it outside "
        "XLA, with lowering on (_lower_using_switch_merge)."
    )


@warning
def opaque_function_call() -> str:
    return (
        "A function call that was not inlined, such as an XLA cluster, is one opaque layer. To see inside, turn off "
        "jit_compile and _noinline."
    )

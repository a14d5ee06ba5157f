import gc
import weakref

from layerprof_probe.protocol.collector import postpone_full_collection


class Node:
    pass


def test_postponing_a_full_collection_frees_young_garbage_and_leaves_nothing_frozen(request):
    request.addfinalizer(gc.freeze)
    gc.unfreeze()
    gc.collect()
    gc.collect(1)
    node = Node()
    node.itself, watched = node, weakref.ref(node)
    del node
    assert gc.get_count()[2] > 0
    postpone_full_collection()
    assert watched() is None and gc.get_count()[2] == gc.get_freeze_count() == 0

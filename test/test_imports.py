"""No module imports another that imports it, even inside a function or only for types."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("slm_lab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100

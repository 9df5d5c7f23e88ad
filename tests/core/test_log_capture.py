import logging

import pytest

from cytograde.core.log_capture import collect_warnings


@pytest.mark.parametrize(("root_level", "logged_count"), [(logging.WARNING, 3), (logging.ERROR, 0)])
def test_warnings_are_collected_once_at_any_log_level(caplog, root_level, logged_count):
    logger = logging.getLogger("cytograde.example")
    with caplog.at_level(root_level):
        caplog.handler.setLevel(logging.NOTSET)
        with collect_warnings() as messages:
            logger.info("progress")
            logger.warning("%d cells", 3)
            logger.warning("3 cells")
        logger.warning("after the block")
    assert messages == ["3 cells"]
    assert len(caplog.records) == logged_count

import threading

import pytest

from a2of_stream.viewer.server import open_viewer


@pytest.fixture
def view(stack):
    def view(endpoint, **options):
        viewer = stack.enter_context(open_viewer(endpoint, **options))
        threading.Thread(target=viewer.feed.record, daemon=True).start()
        return viewer

    return view

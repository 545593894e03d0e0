"""`a2of-stream view`: a subscriber that keeps the last seconds of a stream, and the page that shows them."""

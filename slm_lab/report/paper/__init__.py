"""Tables and figures that go into a paper as they are."""

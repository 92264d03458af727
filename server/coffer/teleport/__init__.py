"""Opens the message that a fact, an event or an id refers to."""

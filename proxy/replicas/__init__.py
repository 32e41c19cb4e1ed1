"""Disposable copies of the systems that an agent acts on."""

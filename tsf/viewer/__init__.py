"""The viewer: a read-only server on loopback, the page that it serves, and notebooks' HTML."""

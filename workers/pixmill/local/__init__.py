"""The local stack: real servers, a dispatcher and a worker on loopback, with no Docker or root."""

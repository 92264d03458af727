"""Both ends of the daemon's socket: the client, the stdio relays, the handshake and flow control."""

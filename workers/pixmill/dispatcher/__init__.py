"""The dispatcher: bucket events, the periodic listing, and the fleet's metrics."""

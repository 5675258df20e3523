"""What a request passes before its route, in order: CORS, `proxy`, `gate`, then `intake` and its `compression`."""

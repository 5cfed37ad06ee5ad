"""Talking to the API server: client, informer, work queue, leader election and Events."""

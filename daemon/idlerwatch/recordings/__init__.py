"""Diagnosis of recorded sound: analyze, replay and walks."""

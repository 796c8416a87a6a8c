"""/metrics, for Prometheus."""

import flask

blueprint = flask.Blueprint("metrics", __name__)

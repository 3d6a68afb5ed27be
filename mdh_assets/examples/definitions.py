"""The code location that workspace.yaml loads: the example pipelines."""

from importlib.util import find_spec

import mdh_assets as mdh
from mdh_assets.examples import customer_feedback, text_classifier, tickets, training_text, user_sessions

retrains = [text_classifier.retrain()] if find_spec("sklearn") else []
defs = mdh.definitions(
    customer_feedback.pipeline(), user_sessions.pipeline(), training_text.pipeline(), tickets.pipeline(), *retrains
)

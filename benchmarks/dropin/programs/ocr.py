"""ocr.py PICTURE...: RapidOCR with its default settings."""

import sys

from rapidocr import RapidOCR
from timing import report

engine = RapidOCR(params={"Global.log_level": "error"})
engine(sys.argv[1])  # it loads each model when it first needs it
sessions = [stage.session.session for stage in (engine.text_det, engine.text_cls, engine.text_rec)]
report(sessions, lambda path: list(engine(path).txts or ()), sys.argv[1:])

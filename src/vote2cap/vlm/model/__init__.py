"""The answering model: a frozen detector, a trained bridge and a frozen language model."""

from vote2cap.vlm.model.assistant import load

__all__ = ["load"]

"""The pipeline's stages. Each is a function and a `Stage` declaration, in any module here.

Planning imports all these modules, so their functions import heavy libraries lazily. A job does not
record other stages' modules as its sources, so shared code belongs in `inputs.py`.
"""

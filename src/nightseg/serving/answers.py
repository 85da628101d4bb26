"""A result in the forms that the API and the page's downloads give."""

import io
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from fastapi import Query, Response
from pydantic import BaseModel, Field

from nightseg.data.masks import write_mask
from nightseg.predict.overlays import OPACITY, Style, class_indices
from nightseg.predict.result import Result
from nightseg.serving.bodies import json_response


class AnswerForm(BaseModel, extra="forbid"):
    model: str | None = Field(None, description="A name from /models. By default the first.")
    format: Literal["mask", "overlay", "confidence", "json"] = Field(
        "mask", description="A palette PNG of class indices, a picture, a 16-bit PNG, or each class's share."
    )
    size: str | None = Field(None, description="WxH or full: the size at which the model sees the picture.")
    opacity: float = Field(OPACITY, ge=0, le=1, description="Of the overlay's colours.")
    outlines: bool = Field(False, description="Draw the regions' edges in the overlay.")
    side_by_side: bool = Field(False, description="Put the plain picture beside the overlay.")
    legend: bool = Field(False, description="Name the colours in the overlay.")
    only: list[str] = Field([], description="Draw only these classes in the overlay.")


AskedForm = Annotated[AnswerForm, Query()]


def answer(result: Result, form: AnswerForm) -> Response:
    if form.format == "json":
        height, width = result.picture.shape[:2]
        confidence = result.mean_confidence
        return json_response({"width": width, "height": height, "confidence": confidence, "shares": result.shares})
    if form.format == "overlay":
        style = Style(form.opacity, form.outlines, form.side_by_side, class_indices(form.only, result.classes))
        return picture_response(result.draw(style, form.legend), "png")
    if form.format == "confidence":
        return picture_response((result.confidence * 65535).round().astype(np.uint16), "png")
    file: Any = io.BytesIO()
    write_mask(file, result.mask, result.classes)
    return Response(file.getvalue(), media_type="image/png")


def encode_picture(pixels: np.ndarray, kind: Literal["png", "jpeg"]) -> bytes:
    ordered = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(f".{kind}", ordered)[1].tobytes()


def picture_response(pixels: np.ndarray, kind: Literal["png", "jpeg"]) -> Response:
    return Response(encode_picture(pixels, kind), media_type=f"image/{kind}")

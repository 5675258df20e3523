"""What a certificate is asked with, and what it finds. The client shares these, so they need only pydantic."""

from pydantic import BaseModel, ConfigDict, Field


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    purifier: str | None = Field(None, description="One of the kind `diffusion`. By default, the profile's choice.")
    samples: int = Field(200, ge=1, le=100_000, description="Noise draws for the bound. More allow a larger radius.")
    alpha: float = Field(0.001, gt=0, lt=1, description="The chance that a certificate is wrong.")

    @property
    def draws(self) -> int:
        """The samples, and before them some draws that only select the class: reusing those would bias the bound."""
        return min(100, max(10, self.samples // 10)) + self.samples


class Verdict(BaseModel):
    class_id: int | None = Field(description="Null on abstaining.", examples=[281])
    radius_l2: float = Field(description="With pixels from 0 to 1. It is 0 on abstaining.", examples=[0.36])
    votes: int = Field(description="How many of the samples gave the selected class.", examples=[200])

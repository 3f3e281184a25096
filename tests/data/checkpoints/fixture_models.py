"""Classes of the application. A reader cannot import them."""

from dataclasses import dataclass

from pydantic import BaseModel


class Address(BaseModel):
    city: str


class Profile(BaseModel):
    name: str
    tier: int
    address: Address


@dataclass
class Route:
    target: str
    score: float

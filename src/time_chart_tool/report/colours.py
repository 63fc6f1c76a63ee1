"""Colours of every chart."""

# Okabe and Ito's palette, which stays distinct under each common colour blindness, then three of Paul Tol's.
SERIES_COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
    "#F0E442",
    "#999999",
    "#332288",
    "#882255",
    "#DDCC77",
)

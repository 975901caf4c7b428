"""The steps between stored pixel values and linear light."""

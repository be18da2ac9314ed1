"""Vulkan compute devices."""

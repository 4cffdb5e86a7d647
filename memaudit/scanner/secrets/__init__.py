"""Finding secrets without leaving copies of them: they exist only inside locked buffers."""

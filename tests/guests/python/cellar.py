"""With no function to hold them, these variables are freed with their module, in this order."""
pause = None
JARS = []

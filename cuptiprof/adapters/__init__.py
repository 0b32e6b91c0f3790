"""cuptiprof inside other libraries. Each adapter uses public names only, and imports its library when it is used."""

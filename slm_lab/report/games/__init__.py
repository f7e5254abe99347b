"""What a report says of a game: results against opponents, ratings, and runs that played each other."""

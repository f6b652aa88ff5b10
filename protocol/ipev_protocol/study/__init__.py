"""What a study says: its people, features, learners, designs and roster."""

"""What the processes of one mount use to talk, and to keep state that outlives one of them."""

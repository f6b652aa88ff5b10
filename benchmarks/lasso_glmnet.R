# Cross-validate with glmnet on the files that benchmarks/lasso.py wrote to a folder.
# Prints the CPU seconds in glmnet's fits, then the mean held-out loss at each penalty.
suppressMessages({
  library(glmnet)
  library(Matrix)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name, type, bytes) {
  path <- file.path(folder, name)
  readBin(path, type, file.size(path) / bytes, bytes)
}
y <- read("y", "integer", 4)
fold <- read("fold", "integer", 4)
penalties <- read("penalties", "double", 8)
starts <- read("starts", "integer", 4)
x <- new("dgCMatrix",
  i = read("rows", "integer", 4), p = starts, x = read("values", "double", 8),
  Dim = c(length(y), length(starts) - 1L)
)

glmnet.control(fdev = 0, devmax = 1) # Follow the whole path.
seconds <- 0
losses <- 0
for (lane in 0:(max(fold) + 1)) {
  out <- fold == lane
  training <- x[!out, ]
  time <- system.time(
    fit <- glmnet(training, y[!out], "binomial", lambda = penalties, standardize = FALSE)
  )
  seconds <- seconds + time[["user.self"]] + time[["sys.self"]]
  if (any(out)) {
    score <- predict(fit, x[out, ])
    losses <- losses + colSums(log1p(exp(score)) - y[out] * score)
  }
}
cat(format(c(seconds, losses / length(y)), digits = 15), "\n")

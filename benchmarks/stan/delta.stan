// The delta rule on two arms, under hBayesDM's priors and link. Subjects' rows are contiguous.
data {
  int<lower=1> n_subjects;
  int<lower=1> n_rows;
  array[n_subjects + 1] int first_row;
  array[n_rows] int<lower=0, upper=1> second_arm;
  vector[n_rows] reward;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] sigma;
  matrix[n_subjects, 2] z;
}
transformed parameters {
  vector[n_subjects] alpha = Phi_approx(mu[1] + sigma[1] * z[:, 1]);
  vector[n_subjects] tau = 5 * Phi_approx(mu[2] + sigma[2] * z[:, 2]);
}
model {
  vector[n_rows] log_odds;
  for (s in 1:n_subjects) {
    array[2] real q = {0, 0};
    for (t in first_row[s]:(first_row[s + 1] - 1)) {
      int arm = second_arm[t] + 1;
      log_odds[t] = tau[s] * (q[2] - q[1]);
      q[arm] = fma(alpha[s], reward[t] - q[arm], q[arm]);
    }
  }
  second_arm ~ bernoulli_logit(log_odds);
  mu ~ std_normal();
  sigma ~ normal(0, 0.2);
  to_vector(z) ~ std_normal();
}
